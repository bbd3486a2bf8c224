"""Checks for what users pass in. Each returns a plain value or raises with the argument's name."""

import math
import re
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_NAME_LENGTH = 200
MAX_LENGTH = 2**30 - 1  # of an episode
MAX_COUNT = 2**53  # counts are kept as doubles

# Types that convert to a double with no check and no wait for a device.
PLAIN_INTEGERS = frozenset({int, *(np.dtype(code).type for code in "bhilqBHILQ")})
PLAIN_NUMBERS = PLAIN_INTEGERS | {float, bool, np.bool_, np.float16, np.float32, np.float64}

# NUL, a lone carriage return and surrogates don't survive CSV or the exposition formats.
_UNWRITABLE = re.compile("[\0\r\ud800-\udfff]")


def describe(value: object) -> str:
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and shape:
        return f"{type(value).__name__} of shape {tuple(shape)}"
    return reprlib.repr(value)


def text(argument: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{argument} must be a string, not {describe(value)}")
    if not 0 < len(value) <= MAX_NAME_LENGTH:
        raise ValueError(
            f"{argument} must have 1 to {MAX_NAME_LENGTH} characters, not {len(value)}"
        )
    if _UNWRITABLE.search(value):
        raise ValueError(
            f"{argument} holds a NUL, a carriage return or invalid Unicode: {describe(value)}"
        )
    return str.__str__(value)  # a str-valued Enum gives its value


def number(argument: str, value: Any) -> float:
    try:
        if type(value) in PLAIN_NUMBERS:  # a NumPy scalar's item() costs ten times as much
            return float(value)
        plain = value.item() if hasattr(value, "item") else value
        if not isinstance(plain, (str, bytes)):
            return float(plain)
    except OverflowError:
        raise ValueError(f"{argument} is too large for a float") from None
    except (TypeError, ValueError, RuntimeError):
        pass
    raise TypeError(f"{argument} must be one real number, not {describe(value)}")


def count(argument: str, value: Any, least: int = 0, most: int = MAX_COUNT) -> int:
    amount = number(argument, value)
    if isinstance(value, bool) or not (least <= amount <= most and amount.is_integer()):
        span = f"of at least {least}" if most == MAX_COUNT else f"from {least} to {most}"
        raise ValueError(f"{argument} must be a whole number {span}, not {describe(value)}")
    return int(amount)


def seconds(argument: str, value: Any) -> float:
    amount = number(argument, value)
    if not 0 <= amount < math.inf:
        raise ValueError(f"{argument} must be 0 or more seconds, not {describe(value)}")
    return amount


def share(argument: str, value: Any) -> float:
    amount = number(argument, value)
    if not 0 < amount <= 1:
        raise ValueError(f"{argument} must be above 0 and at most 1, not {describe(value)}")
    return amount


def numbers(argument: str, values: Any) -> NDArray[Any]:
    """A flat array, of the type that it came in."""
    try:
        if hasattr(values, "detach"):
            narrow = values.itemsize < 4 and values.is_floating_point()  # NumPy has no bfloat16
            array: NDArray[Any] = (values.float() if narrow else values).numpy(force=True)
        else:
            array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.ndim != 1 or array.dtype.kind not in "fiub":
        raise TypeError(f"{argument} must be a flat sequence of numbers, not {describe(values)}")
    return array


def lengths(argument: str, values: Any) -> NDArray[Any]:
    array = numbers(argument, values)
    if array.dtype.kind == "f":
        array = array.astype(np.float64, copy=False)
        valid = ((array >= 0) & (array <= MAX_LENGTH) & (array == np.floor(array))).all()
    else:
        valid = 0 <= int(np.bitwise_or.reduce(array)) <= MAX_LENGTH  # both bounds in one pass
    if not valid:
        raise ValueError(f"{argument} must be whole numbers from 0 to {MAX_LENGTH}")
    return array
