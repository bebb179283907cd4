"""The steps that Spark and Dask share. A state travels as its bytes, of which no rows have none."""

from collections.abc import Callable, Iterable

from eigenstream import _native
from eigenstream._flags import Flags, parsed

# The states that one task merges.
FAN_IN = 8


def summed(data: _native.Data, flags: Flags, rotation: bytes | None) -> bytes:
    if rotation is not None:
        return _native.Accumulator.rotated(data, parsed(flags), rotation).to_bytes()
    sums = _native.Accumulator(b"")
    sums.push(data, parsed(flags))
    return sums.to_bytes()


def merged(states: Iterable[bytes]) -> bytes:
    total = _native.Accumulator(b"")
    for state in states:
        total.merge(_native.Accumulator(state))
    return total.to_bytes()


def solve(flags: Flags, sum_up: Callable[[bytes | None], bytes]) -> tuple[_native.Model, _native.Accumulator]:
    """The model and the sums. `sum_up` makes one pass over all rows, through a rotation if it gets one."""
    options = parsed(flags)
    sums = _native.Accumulator(sum_up(None))
    model, second = sums.begin_fit(options)
    if second is not None:
        model = second.finish(_native.Accumulator(sum_up(second.rotation())), options)
    assert model is not None
    return model, sums
