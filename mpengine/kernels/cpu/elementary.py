"""Float functions as plain arithmetic, which LLVM vectorises where it could not a libm call."""

import math

import numpy as np
from numpy import float32

from mpengine.kernels.cpu.formats import FP16
from mpengine.kernels.cpu.intrinsics import float_from_bits, from_half, larger, pointer_to, to_half
from mpengine.kernels.cpu.jit import Bytes, Floats, helper

ACTIVATIONS = ("none", "gelu_tanh", "gelu", "relu", "silu")
_GELU_TANH, _GELU, _RELU, _SILU = range(1, 5)

_LOG2_E = float32(math.log2(math.e))
_EXP2_SERIES = tuple(float32(math.log(2) ** n / math.factorial(n)) for n in range(6, -1, -1))
# Abramowitz and Stegun 7.1.26, good to 1.5e-7.
_ERFC_SERIES = tuple(
    map(float32, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592))
)
_TANH_SCALE = float32(2 * math.sqrt(2 / math.pi))


@helper
def _polynomial(coefficients: tuple[float32, ...], x: float32) -> float32:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@helper
def exp(x: float32) -> float32:
    """Flushed to zero below 2^-100, since denormal numbers are slow."""
    power = x * _LOG2_E
    bounded = -larger(-larger(power, float32(-100)), float32(-100))
    whole = np.rint(bounded)
    scale = float_from_bits((np.int32(whole) + 127) << 23)
    return (
        float32(0) if power < float32(-100) else _polynomial(_EXP2_SERIES, bounded - whole) * scale
    )


@helper
def maximum(values: Floats, count: int) -> float32:
    best = float32(-np.inf)
    for i in range(count):
        best = larger(best, values[i])
    return best


@helper
def exponentiate(values: Floats, count: int, scale: float32, out: Floats) -> float32:
    """The numerators of softmax(values * scale); returns their sum."""
    best, total = maximum(values, count), float32(0)
    for i in range(count):
        weight = exp((values[i] - best) * scale)
        out[i] = weight
        total += weight
    return total


@helper
def activate(activation: int, values: Floats, count: int) -> None:
    one = float32(1)
    if activation == _GELU_TANH:
        for i in range(count):
            x = values[i]
            values[i] = x / (one + exp(-_TANH_SCALE * x * (one + float32(0.044715) * x * x)))
    elif activation == _GELU:
        for i in range(count):
            x = values[i]
            z = abs(x) * float32(0.5**0.5)
            t = one / (one + float32(0.3275911) * z)
            tail = float32(0.5) * t * _polynomial(_ERFC_SERIES, t) * exp(-z * z)
            values[i] = x * (tail if x < 0 else one - tail)
    elif activation == _RELU:
        for i in range(count):
            values[i] = float32(0) if values[i] < 0 else values[i]
    elif activation == _SILU:
        for i in range(count):
            values[i] /= one + exp(-values[i])


@helper
def read(format: int, stored: Bytes, index: int) -> float32:
    if format == FP16:
        return from_half(pointer_to(stored, np.uint16)[index])
    return pointer_to(stored, float32)[index]


@helper
def write(format: int, stored: Bytes, index: int, value: float32) -> None:
    if format == FP16:
        pointer_to(stored, np.uint16)[index] = to_half(value)
    else:
        pointer_to(stored, float32)[index] = value
