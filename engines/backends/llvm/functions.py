"""ONNX's elementwise operators on vectors. None calls the C library, so each stays in vector registers."""

import operator
from collections.abc import Callable
from functools import cache

import numpy as np
from llvmlite import ir

from engines.backends.llvm.vectors import INT32, Vector
from engines.common.types import Array

_ROUNDING_BIAS = 1.5 * 2**23  # A float32 sum with this has the addend, rounded, in its low bits.
_MANTISSA_BITS = 23
_MAX_EXPONENT = 60.0  # 2 ** -60 is as good as zero, and its products are not slow subnormal numbers.
_TANH_SERIES_LIMIT = 0.5


@cache
def _fit_polynomial(function: Callable[[Array], Array], start: float, end: float, degree: int) -> list[float]:
    """Return near-minimax coefficients for `function` from `start` to `end`, highest power first."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, [start, end])
    return series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


@cache
def _fit_odd_polynomial(function: Callable[[Array], Array], limit: float, degree: int) -> list[float]:
    """Return p, for `function(x) = x p(x²)` where |x| is at most `limit`."""
    return _fit_polynomial(lambda square: function(square**0.5) / square**0.5, 0, limit**2, degree)


def _evaluate_polynomial(x: Vector, coefficients: list[float]) -> Vector:
    result = x.coerce(coefficients[0])
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result


def _approximate_odd(function: Callable[[Array], Array], x: Vector, limit: float, degree: int) -> Vector:
    return x * _evaluate_polynomial(x * x, _fit_odd_polynomial(function, limit, degree))


def _make_integers(like: Vector, number: int) -> ir.Constant:
    width = like.builder.unit.lane_count
    return ir.VectorType(INT32, width)([number] * width)


def _add_to_bit_field(x: Vector, biased: Vector, shift: int) -> Vector:
    """Add the integer in the low bits of `biased`, shifted left by `shift`, to the bits of `x`."""
    builder, amount = x.builder, _make_integers(x, shift)
    return x.map_bits(lambda bits, integer: builder.add(bits, builder.shl(integer, amount)), biased)


def emit_exp_below_limit(x: Vector) -> Vector:
    """e^x = 2^n 2^f, with n an integer and |f| at most 1/2. `x` must be under 41."""
    exponent = (x * np.log2(np.e).item()).clamp_below(-_MAX_EXPONENT)
    biased = exponent + _ROUNDING_BIAS
    fraction = exponent - (biased - _ROUNDING_BIAS)
    power = _evaluate_polynomial(fraction, _fit_polynomial(np.exp2, -0.5, 0.5, 5))
    return _add_to_bit_field(power, biased, _MANTISSA_BITS)


def _emit_exp(x: Vector) -> Vector:
    return emit_exp_below_limit(x.clamp_above(_MAX_EXPONENT * np.log(2).item()))


def _emit_log(x: Vector) -> Vector:
    """ln x = n ln 2 + 2 artanh((m - 1) / (m + 1)), for x = 2^n m with m from 1/√2 to √2."""
    builder, shift = x.builder, _make_integers(x, _MANTISSA_BITS)
    biased = x.map_bits(
        lambda bits, low, bias: builder.add(builder.ashr(builder.sub(bits, low), shift), bias),
        0.5**0.5,
        _ROUNDING_BIAS,
    )
    mantissa = x.map_bits(lambda bits, integer: builder.sub(bits, builder.shl(integer, shift)), biased)
    series = _approximate_odd(np.arctanh, (mantissa - 1.0) / (mantissa + 1.0), 0.172, 3)
    return (biased - _ROUNDING_BIAS) * np.log(2).item() + series * 2.0


def _emit_sin(x: Vector) -> Vector:
    """sin x = (-1)^n sin(x - n π)."""
    biased = x * (1 / np.pi) + _ROUNDING_BIAS
    reduced = x - (biased - _ROUNDING_BIAS) * np.pi
    return _add_to_bit_field(_approximate_odd(np.sin, reduced, np.pi / 2, 5), biased, 31)


def _emit_atan(x: Vector) -> Vector:
    """arctan x = π/2 - arctan(1/x), for x over 1."""
    size = x.call_intrinsic("fabs")
    angle = _approximate_odd(np.arctan, size.select_if_less(1.0, size, x.coerce(1.0) / size), 1.0, 8)
    return size.select_if_less(1.0, angle, x.coerce(np.pi / 2) - angle).call_intrinsic("copysign", x)


def _emit_sigmoid(x: Vector) -> Vector:
    return x.coerce(1.0) / (_emit_exp(x * -1.0) + 1.0)


def _emit_tanh(x: Vector) -> Vector:
    """tanh x = 2 sigmoid(2x) - 1, except near 0, where that difference loses its digits."""
    near_zero = _approximate_odd(np.tanh, x, _TANH_SERIES_LIMIT, 5)
    elsewhere = _emit_sigmoid(x * 2.0) * 2.0 - 1.0
    return x.call_intrinsic("fabs").select_if_less(_TANH_SERIES_LIMIT, near_zero, elsewhere)


ELEMENTWISE_OPERATORS: dict[str, Callable[..., Vector]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Min": Vector.clamp_above,
    "Max": Vector.clamp_below,
    "Neg": lambda x: x * -1.0,
    "Square": lambda x: x * x,
    "Abs": lambda x: x.call_intrinsic("fabs"),
    "Sqrt": lambda x: x.call_intrinsic("sqrt"),
    "Relu": lambda x: x.clamp_below(0.0),
    "LeakyRelu": lambda x, slope: x.select_if_less(0.0, x * slope, x),
    "Exp": _emit_exp,
    "Log": _emit_log,
    "Sin": _emit_sin,
    "Atan": _emit_atan,
    "Sigmoid": _emit_sigmoid,
    "Tanh": _emit_tanh,
}
