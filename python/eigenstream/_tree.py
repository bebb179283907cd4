"""The steps that Spark and Dask share. A state travels as its bytes, of which no rows have none."""

from collections.abc import Callable, Iterable

from eigenstream import _native
from eigenstream._flags import Flags, parsed

# The states that one task merges.
FAN_IN = 8


def summed(parts: Iterable[_native.Data], flags: Flags, rotation: bytes | None) -> bytes:
    sums, options = _native.Accumulator(b""), parsed(flags)
    for data in parts:
        if rotation is None:
            sums.push(data, options)
        else:
            sums.merge(_native.Accumulator.rotated(data, options, rotation))
    return sums.to_bytes()


def merged(states: Iterable[bytes]) -> bytes:
    total = _native.Accumulator(b"")
    for state in states:
        total.merge(_native.Accumulator(state))
    return total.to_bytes()


def solve(flags: Flags, sum_up: Callable[[bytes | None], bytes]) -> tuple[_native.Model, _native.Accumulator]:
    """The model and the sums. `sum_up` makes one pass over all rows, through a rotation if it gets one."""
    options = parsed(flags)
    options.require_no_files()
    sums = _native.Accumulator(sum_up(None))
    model, second = sums.begin_fit(options)
    if second is not None:
        model = second.finish(_native.Accumulator(sum_up(second.rotation())), options)
    assert model is not None
    return model, sums
