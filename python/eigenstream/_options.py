"""Parameters as the library's options, which it checks as it does for the command line."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from eigenstream import _native

Options = Mapping[str, Any]

# These options of `fit` are no options of the library. Each comes with what to do instead.
OF_THE_COMMAND = {
    "align": "call align() after the fit",
    "max_drift": "check the drift that align() returns",
    "max_shift": "give it to transform_to(), or check the drift that align() returns",
    "output": "call save()",
    "files_from": "pass a list of paths",
}


def _plain(value: Any) -> Any:
    """A switch, text or a list of texts, which can't change afterwards."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain(item) for item in value]
    if isinstance(value, bool):
        return value
    return str(os.fspath(value) if isinstance(value, os.PathLike) else value)


def plain(options: Options) -> Options:
    """The options that are set, under the library's names and in a form that pickles."""
    given = {name.replace("-", "_"): value for name, value in options.items() if value is not None}
    for name in given.keys() & OF_THE_COMMAND:
        raise ValueError(f"{name} is not an option here; {OF_THE_COMMAND[name]}")
    return {name: _plain(value) for name, value in given.items()}


def from_flags(flags: Iterable[str]) -> Options:
    """The options that some flags spell, as Spark's `flags` parameter and earlier pickles hold them."""
    values: dict[str, list[str]] = {}
    for word in flags:
        if word.startswith("--") or word == "-k":
            name, *given = word.lstrip("-").split("=", 1)
            latest = values.setdefault("components" if name == "k" else name, [])
            latest += given
        elif values:
            latest.append(word)
        else:
            raise ValueError(f"'{word}' is not a flag")
    for name in values.keys() & {"columns", "exclude", "group_by", "regress", "row_axes", "annotations"}:
        # Each of these flags holds a list, which the library splits.
        values[name] = [",".join(values[name])]
    return {name: given if len(given) > 1 else given[0] if given else True for name, given in values.items()}


def type_name(dtype: Any) -> str:
    """The library's name of a type of scores. NumPy would take its `i8` for 64 bits."""
    is_ours = isinstance(dtype, str) and dtype in ("f16", "f32", "f64", "i8", "bits")
    return str(dtype if is_ours else np.dtype(dtype).name)


def writing(
    *,
    keep: Sequence[str] | None = None,
    dtype: Any = None,
    outliers: bool = False,
    filled: bool = False,
    stale: str | None = None,
    shard: str | None = None,
    verbatim: bool = False,
    max_shift: float | None = None,
    max_missing: float | None = None,
    max_outliers: float | None = None,
) -> dict[str, Any]:
    """The options of a transform that writes."""
    return {
        "keep": keep,
        "dtype": None if dtype is None else type_name(dtype),
        "outliers": outliers,
        "filled": filled,
        "stale": stale,
        "shard": shard,
        "verbatim": verbatim,
        "max_shift": max_shift,
        "max_missing": max_missing,
        "max_outliers": max_outliers,
    }


class FaultyBatchError(ValueError):
    """The rows of a transform are past a limit. Their scores were written, and `report` has the figures."""

    report: dict[str, Any]


def passed(text: str) -> dict[str, Any]:
    """The report of a transform that is in this JSON `text`, unless its rows are past a limit."""
    report = dict(json.loads(text))
    if "fault" in report:
        error = FaultyBatchError(report.pop("fault"))
        error.report = report
        raise error
    return report


_checked = lru_cache(maxsize=64)(_native.Options)


def checked(options: Options) -> _native.Options:
    return _checked(json.dumps(options))
