"""Parameters as the command line's flags, so that the engine checks both alike."""

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from eigenstream import _native

Flags = tuple[str, ...]


def as_flags(options: Mapping[str, Any]) -> Flags:
    """None and False leave a flag out, and a list gives it once for each item."""
    flags = []
    for name, given in options.items():
        flag, is_list = (
            "--" + name.replace("_", "-"),
            isinstance(given, Iterable) and not isinstance(given, str),
        )
        for value in given if is_list else [given]:
            if value is True:
                flags.append(flag)
            elif value is not None and value is not False:
                text = str(os.fspath(value) if isinstance(value, os.PathLike) else value)
                # An item of a list is one name, whatever commas it has.
                flags.append(
                    f"{flag}="
                    + (text.replace(",", "\\,") if is_list and name in ("columns", "exclude") else text)
                )
    return tuple(flags)


@lru_cache(maxsize=64)
def parsed(flags: Flags) -> _native.Options:
    return _native.Options(flags)
