"""Sixteen floats as one value in numba kernels: one channel of a panel of 16 tokens.

Every step treats each lane alike and apart from the others, and no sum is reordered. So a token's numbers do
not depend on the lane that it is in, or on what the other lanes hold.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import overload

from lateshard.indexing.core.registers import (
    ADDRESS,
    F32,
    I32,
    INTEGER,
    Code,
    Register,
    loader,
    operation,
    storer,
)

LANES = 16
ROW = 4 * LANES
"""The bytes of one channel of a panel."""

_FLOATS, _WORDS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)
_FUSED = "llvm.fma.v16f32"
_ROUNDER = 1.5 * 2**23
"""Adding this rounds a small float to a whole number, which is left in the sum's low bits."""


FLOATS = Register(F32, LANES)


def _overload(symbol: Any, instruction: str) -> None:
    @operation(FLOATS, FLOATS, FLOATS)
    def apply(code: Code, first: Any, second: Any) -> Any:
        return getattr(code, instruction)(first, second)

    @overload(symbol)
    def choose(first: Any, second: Any) -> Any:
        def implementation(first: Any, second: Any) -> Any:
            return apply(first, second)

        return implementation if first == second == FLOATS else None


_overload(operator.add, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")
_overload(operator.truediv, "fdiv")


def _same(value: float) -> Any:
    return _FLOATS([value] * LANES)


def _larger(code: Code, first: Any, second: Any) -> Any:
    return code.select(code.fcmp_ordered(">", first, second), first, second)


def _polynomial(code: Code, value: Any, coefficients: list[float]) -> Any:
    result = _same(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = code.named(_FUSED, _FLOATS, result, value, _same(coefficient))
    return result


load = loader(FLOATS)


store = storer(FLOATS)


@operation(FLOATS, types.float32)
def same(code: Code, value: Any) -> Any:
    return code.repeat(value, LANES)


@operation(FLOATS, ADDRESS)
def load_same(code: Code, address: Any) -> Any:
    return code.repeat(code.read(address, F32), LANES)


@operation(FLOATS, FLOATS, FLOATS, FLOATS)
def multiply_add(code: Code, first: Any, second: Any, third: Any) -> Any:
    return code.named(_FUSED, _FLOATS, first, second, third)


@operation(FLOATS, FLOATS, FLOATS)
def larger(code: Code, first: Any, second: Any) -> Any:
    return _larger(code, first, second)


@operation(FLOATS, FLOATS)
def root(code: Code, value: Any) -> Any:
    return code.named("llvm.sqrt.v16f32", _FLOATS, value)


@operation(FLOATS, INTEGER, INTEGER, FLOATS, FLOATS)
def between(code: Code, start: Any, end: Any, inside: Any, outside: Any) -> Any:
    """`inside` in the lanes from `start` up to `end`, and `outside` in the rest."""
    lanes = _WORDS(list(range(LANES)))
    start, end = (code.repeat(code.trunc(bound, I32), LANES) for bound in (start, end))
    is_inside = code.and_(code.icmp_signed(">=", lanes, start), code.icmp_signed("<", lanes, end))
    return code.select(is_inside, inside, outside)


@operation(types.float32, FLOATS)
def largest(code: Code, value: Any) -> Any:
    for half in (8, 4, 2, 1):
        low, high = (code.pick(value, value, range(first, first + half)) for first in (0, half))
        value = _larger(code, low, high)
    return code.extract_element(value, I32(0))


@operation(FLOATS, FLOATS)
def power_of_two(code: Code, exponent: Any) -> Any:
    """For exponents of at most 0, to 1 part in 10,000. It stops well above the slow, subnormal floats."""
    exponent = _larger(code, exponent, _same(-60))
    rounded = code.fadd(exponent, _same(_ROUNDER))
    fraction = code.fsub(exponent, code.fsub(rounded, _same(_ROUNDER)))
    series = _polynomial(code, fraction, [1, 0.6931472, 0.2402265, 0.0555041, 0.0096181])
    whole = code.shl(code.bitcast(rounded, _WORDS), _WORDS([23] * LANES))
    return code.bitcast(code.add(code.bitcast(series, _WORDS), whole), _FLOATS)


@operation(FLOATS, FLOATS)
def gelu(code: Code, value: Any) -> Any:
    """Through Abramowitz and Stegun's formula 7.1.28 for erf."""
    series = [1, 0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638]
    size = code.named("llvm.fabs.v16f32", _FLOATS, value)
    power = _polynomial(code, size, [term / 2 ** (degree / 2) for degree, term in enumerate(series)])
    for _ in range(4):
        power = code.fmul(power, power)
    tail = code.fdiv(code.fmul(size, _same(0.5)), power)
    return code.fsub(_larger(code, value, _same(0)), tail)


@operation(types.void, ADDRESS, ADDRESS, FLOATS, INTEGER)
def store_bytes(code: Code, target: Any, source: Any, factor: Any, offset: Any) -> None:
    """Make each lane's 4 bytes from the 4 rows at `source`, as `round(value * factor) + offset`."""
    rounder = code.repeat(code.fadd(code.sitofp(offset, F32), F32(_ROUNDER)), LANES)
    words = _WORDS(None)
    for place in range(4):
        rounded = code.named(_FUSED, _FLOATS, code.read(source, _FLOATS, place * ROW), factor, rounder)
        byte = code.and_(code.bitcast(rounded, _WORDS), _WORDS([255] * LANES))
        words = code.or_(words, code.shl(byte, _WORDS([8 * place] * LANES)))
    code.write(target, words)
