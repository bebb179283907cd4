"""The loop that Spark and Dask share. The fit asks for passes, and the cluster's tasks answer them."""

from collections.abc import Callable, Iterable

from eigenstream import _native
from eigenstream._options import Options, checked

# The answers that one task merges.
FAN_IN = 8


def answered(request: bytes, parts: Iterable[_native.Data], options: Options) -> bytes:
    answer = _native.Answer()
    for data in parts:
        answer.add(request, data, checked(options))
    return answer.to_bytes()


def merged(answers: Iterable[bytes]) -> bytes:
    total = _native.Answer()
    for answer in answers:
        total.merge(answer)
    return total.to_bytes()


def sums(options: Options, run_pass: Callable[[bytes], bytes]) -> _native.Accumulator:
    """The sums of all rows, which are what a fit asks for first."""
    checked(options).require_no_files()
    request, _ = _native.ClusterFit().next(None, checked(options))
    return _native.Answer.sums(run_pass(request))


def fit(options: Options, run_pass: Callable[[bytes], bytes]) -> tuple[_native.Model, _native.Accumulator]:
    """The model and the sums. `run_pass` answers one request over all rows."""
    checked(options).require_no_files()
    solver, answer, first = _native.ClusterFit(), None, b""
    while True:
        request, model = solver.next(answer, checked(options))
        if model is not None:
            return model, _native.Answer.sums(first)
        answer = run_pass(request)
        first = first or answer
