"""The loop that Spark and Dask share. The fit asks for passes, and the cluster's tasks answer them."""

from collections.abc import Iterable
from typing import Protocol

from eigenstream import _native
from eigenstream._options import Options, checked

# The answers that one task merges.
FAN_IN = 8


class Rows(Protocol):
    """The rows on a cluster."""

    def read(self, request: bytes) -> bytes:
        """Answers a request for each part of the rows, and merges the answers."""

    def split(self, request: bytes, count: int) -> None:
        """Cuts each part into `count` pieces, which are ranges of columns."""

    def read_columns(self, request: bytes) -> bytes:
        """Answers a request for each range of columns, and merges the answers in their order."""


def answered(request: bytes, parts: Iterable[_native.Data], options: Options) -> bytes:
    answer = _native.Answer()
    for data in parts:
        answer.add(request, data, checked(options))
    return answer.to_bytes()


def split(request: bytes, data: _native.Data, options: Options) -> list[bytes]:
    return _native.Answer.split(request, data, checked(options))


def answered_for_columns(request: bytes, pieces: Iterable[bytes], options: Options) -> bytes:
    return _native.Answer.of_columns(request, list(pieces), checked(options))


def merged(answers: Iterable[bytes]) -> bytes:
    total = _native.Answer()
    for answer in answers:
        total.merge(answer)
    return total.to_bytes()


def sums(options: Options, rows: Rows) -> _native.Accumulator:
    """The sums of all rows. The tasks must be set to the covariance route, which asks for them first."""
    checked(options).require_no_files()
    found = _native.Answer.sums(rows.read(_native.ClusterFit().next(None, checked(options))[1]))
    if found is None:
        raise ValueError(
            'sample, top_variable, clip and row_total="median" need all rows at once, '
            "so they can't be used with partial_fit"
        )
    return found


def fit(options: Options, rows: Rows) -> tuple[_native.Model, _native.Accumulator | None]:
    """The model, and the sums if the route has made any."""
    checked(options).require_no_files()
    solver, answer, found = _native.ClusterFit(), None, None
    while True:
        kind, request, pieces, model = solver.next(answer, checked(options))
        if model is not None:
            return model, found
        if kind == "split":
            rows.split(request, pieces)
            continue
        answer = rows.read(request) if kind == "rows" else rows.read_columns(request)
        # The sums of a sample are no start for more rows.
        if found is None and options.get("sample") is None:
            found = _native.Answer.sums(answer)
