"""Tensors of PyTorch, JAX and other libraries, which hand over their memory by DLPack."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

CPU = 1
# DLPack's codes of two kinds of number. A tensor's code lies after its data, its device and its rank.
UNSIGNED, BFLOAT = 1, 4
CODE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 12
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_tensor(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return x.dtype.kind not in "fiu" and str(x.dtype) == "bfloat16"
    return hasattr(type(x), "__dlpack__") and not hasattr(x, "columns")


@dataclass
class _Lent:
    """A tensor that has been exported, as NumPy asks for one."""

    capsule: object

    def __dlpack__(self, **_: Any) -> object:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0


def rows_of(tensor: Any) -> tuple[NDArray[Any], bool]:
    """A matrix whose rows are all axes but the last, and whether its values are the bits of bfloat16."""
    if isinstance(tensor, np.ndarray):
        array, is_bfloat = tensor.view("u2"), True
    else:
        # PyTorch exports nothing that is part of a gradient.
        tensor = tensor.detach() if hasattr(tensor, "detach") else tensor
        if tensor.__dlpack_device__()[0] != CPU:
            tensor = tensor.cpu() if hasattr(tensor, "cpu") else np.from_dlpack(tensor, device="cpu")
        lent: Any = _Lent(tensor.__dlpack__())
        # NumPy has no bfloat16, so it is told that those 16 bits are whole numbers.
        code = ctypes.c_uint8.from_address(_address_in(lent.capsule, b"dltensor") + CODE_OFFSET)
        if is_bfloat := code.value == BFLOAT:
            code.value = UNSIGNED
        array = np.from_dlpack(lent)
    return (array.reshape(-1, array.shape[-1]) if array.ndim > 2 else array), is_bfloat


def as_array(tensor: Any) -> NDArray[Any]:
    """The same matrix in one of NumPy's types. bfloat16 is the upper half of a float32."""
    rows, is_bfloat = rows_of(tensor)
    return (rows.astype("u4") << 16).view("f4") if is_bfloat else rows
