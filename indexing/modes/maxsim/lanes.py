"""The MaxSim kernels' operations. Most work on a block of 32 query vectors, in as many registers as that takes.

All of it is generic LLVM vector code, which compiles for any processor. With AVX2 or AVX-512, two x86 instructions
replace their portable forms: `vpmaddubsw` multiplies bytes, and `vpshufb` looks up residual levels. All
forms give the same numbers.
"""

from typing import Any

from llvmlite import ir
from numba import types

from lateshard.indexing.core.registers import (
    ADDRESS,
    F32,
    I8,
    I16,
    I32,
    I64,
    INTEGER,
    Code,
    Register,
    loader,
    operation,
    storer,
)

BYTES, SUMS, SCORES = Register(I8, 32), Register(I16, 64), Register(F32, 32)
"""For each query vector: a byte, two wrapping sums, or a float."""
FLOATS = Register(F32, 8)
_WORDS, _LANE_WORDS = ir.VectorType(I32, 8), ir.VectorType(I32, 32)

load_bytes, store_bytes = loader(BYTES), storer(BYTES)
load_floats, store_floats = loader(FLOATS), storer(FLOATS)
load_scores, store_scores = loader(SCORES), storer(SCORES)
load_sums = loader(SUMS)


@operation(BYTES, INTEGER)
def same_bytes(code: Code, value: Any) -> Any:
    return code.repeat(code.trunc(value, I8), 32)


@operation(BYTES, BYTES, BYTES)
def larger(code: Code, first: Any, second: Any) -> Any:
    return code.named("llvm.umax.v32i8", first.type, first, second)


@operation(BYTES, BYTES, BYTES)
def plus(code: Code, first: Any, second: Any) -> Any:
    """Stops at 255."""
    return code.named("llvm.uadd.sat.v32i8", first.type, first, second)


@operation(BYTES, BYTES, BYTES)
def minus(code: Code, first: Any, second: Any) -> Any:
    """Stops at 0."""
    return code.named("llvm.usub.sat.v32i8", first.type, first, second)


@operation(BYTES, BYTES, BYTES, BYTES, BYTES)
def where_at_least(code: Code, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
    return code.select(code.icmp_unsigned(">=", first, second), then, otherwise)


@operation(INTEGER, BYTES, BYTES)
def above(code: Code, first: Any, second: Any) -> Any:
    """Bit i is set where byte i of `first` exceeds that of `second`."""
    return code.zext(code.bitcast(code.icmp_unsigned(">", first, second), I32), I64)


@operation(INTEGER, BYTES)
def total(code: Code, value: Any) -> Any:
    summed = code.named("llvm.vector.reduce.add.v32i32", I32, code.zext(value, ir.VectorType(I32, 32)))
    return code.zext(summed, I64)


def _pair_products(code: Code, rows: Any, queries: Any) -> Any:
    """Unsigned bytes times signed ones, with neighbours added."""
    sums = ir.VectorType(I16, rows.type.count // 2)
    if code.avx2:
        name = "llvm.x86.avx512.pmaddubs.w.512" if sums.count == 32 else "llvm.x86.avx2.pmadd.ub.sw"
        return code.named(name, sums, rows, queries)
    rows, queries, eight = code.bitcast(rows, sums), code.bitcast(queries, sums), sums([8] * sums.count)
    low = code.mul(code.lshr(code.shl(rows, eight), eight), code.ashr(code.shl(queries, eight), eight))
    return code.add(low, code.mul(code.lshr(rows, eight), code.ashr(queries, eight)))


@operation(SUMS, SUMS, ADDRESS, ADDRESS)
def add_products(code: Code, sums: Any, row: Any, query: Any) -> Any:
    """Add the products of 4 unsigned bytes of a row with 32 query vectors, packed as int8 [32][4]."""
    size = 64 if code.avx512 else 32
    rows = code.bitcast(code.repeat(code.read(row, I32), size // 4), ir.VectorType(I8, size))
    parts = [_pair_products(code, rows, code.read(query, rows.type, first)) for first in range(0, 128, size)]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [code.pick(low, high, range(2 * low.type.count)) for low, high in pairs]
    return code.add(sums, parts[0])


@operation(SCORES, SUMS, types.float32)
def scaled(code: Code, sums: Any, scale: Any) -> Any:
    """Join each query vector's two sums, and multiply by a row's scale."""
    words, sixteen = code.bitcast(sums, _LANE_WORDS), _LANE_WORDS([16] * 32)
    joined = code.add(code.ashr(code.shl(words, sixteen), sixteen), code.ashr(words, sixteen))
    return code.fmul(code.sitofp(joined, SCORES.shape), code.repeat(scale, 32))


@operation(FLOATS, types.float32)
def same_floats(code: Code, value: Any) -> Any:
    return code.repeat(value, 8)


@operation(FLOATS, FLOATS, FLOATS, FLOATS)
def add_times(code: Code, sums: Any, first: Any, second: Any) -> Any:
    return code.fadd(sums, code.fmul(first, second))


@operation(SCORES, SCORES, SCORES)
def higher(code: Code, first: Any, second: Any) -> Any:
    return code.select(code.fcmp_ordered(">", second, first), second, first)


@operation(BYTES, BYTES, BYTES, INTEGER, INTEGER)
def blend(code: Code, first: Any, second: Any, weights: Any, start: Any) -> Any:
    """`(start + a * first + b * second) // 256` for bytes under 128, where `weights` is `a + 256 * b`."""
    weights = code.bitcast(code.repeat(code.trunc(weights, I16), 16), BYTES.shape)
    starts, halves = code.repeat(code.trunc(start, I16), 16), []
    for low in (0, 8):  # In the order of x86's unpacking, which keeps within each 16 bytes.
        places = [low + at + side for at in (*range(8), *range(16, 24)) for side in (0, 32)]
        sums = code.add(_pair_products(code, weights, code.pick(first, second, places)), starts)
        halves.append(code.lshr(sums, sums.type([8] * 16)))
    order = [*range(8), *range(16, 24), *range(8, 16), *range(24, 32)]
    return code.trunc(code.pick(halves[0], halves[1], order), BYTES.shape)


@operation(BYTES, SCORES, SCORES)
def to_bytes(code: Code, values: Any, factors: Any) -> Any:
    """`128 + value * factor`, clamped to a byte."""
    floats = values.type
    values = code.fadd(code.fmul(values, factors), floats([128.5] * 32))
    top = floats([255.0] * 32)
    values = code.select(code.fcmp_ordered("<", values, top), values, top)
    values = code.select(code.fcmp_ordered(">", values, floats(None)), values, floats(None))
    return code.trunc(code.fptosi(values, _LANE_WORDS), BYTES.shape)


@operation(types.float32, types.uint16)
def from_bfloat16(code: Code, value: Any) -> Any:
    return code.bitcast(code.shl(code.zext(value, I32), I32(16)), F32)


def _unpacker(bits: int) -> Any:
    @operation(BYTES, ADDRESS, BYTES)
    def unpack(code: Code, address: Any, levels: Any) -> Any:
        """32 dimensions of a residual. Both halves of `levels` start with the byte for each level."""
        packed = code.read(address, ir.VectorType(I32, bits))
        words = code.pick(packed, packed, [lane % bits for lane in range(8)])
        shifted = code.lshr(words, _WORDS([lane // bits * bits for lane in range(8)]))
        numbers = code.and_(code.bitcast(shifted, levels.type), levels.type([(1 << bits) - 1] * 32))
        if code.avx2:
            return code.named("llvm.x86.avx2.pshuf.b", levels.type, levels, numbers)
        choices = [code.pick(levels, levels, [level] * 32) for level in range(1 << bits)]
        for bit in range(bits):
            odd = code.icmp_unsigned(
                "!=", code.and_(numbers, levels.type([1 << bit] * 32)), levels.type(None)
            )
            choices = [code.select(odd, choices[at + 1], choices[at]) for at in range(0, len(choices), 2)]
        return choices[0]

    return unpack


unpack_1, unpack_2, unpack_4 = _unpacker(1), _unpacker(2), _unpacker(4)
