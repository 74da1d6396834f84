"""The MaxSim kernels' operations on 256 bits: 32 unsigned bytes, 16 wrapping 16-bit sums or 8 floats.

All of it is generic LLVM vector code, which compiles for any processor. With AVX2, two x86 instructions
replace their portable forms: `vpmaddubsw` multiplies bytes, and `vpshufb` looks up residual levels. Both
forms give the same numbers.
"""

from typing import Any

from llvmlite import ir
from numba.core import types

from lateshard.indexing.registers import (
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

BYTES, SUMS, FLOATS = Register(I8, 32), Register(I16, 16), Register(F32, 8)
_WORDS = ir.VectorType(I32, 8)

load_bytes, store_bytes = loader(BYTES), storer(BYTES)
load_floats, store_floats = loader(FLOATS), storer(FLOATS)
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


def _add_pairs(code: Code, sums: Any, rows: Any, queries: Any) -> Any:
    if code.avx2:
        return code.add(sums, code.named("llvm.x86.avx2.pmadd.ub.sw", sums.type, rows, queries))
    rows, queries = code.bitcast(rows, sums.type), code.bitcast(queries, sums.type)
    eight = sums.type([8] * 16)
    low = code.mul(code.lshr(code.shl(rows, eight), eight), code.ashr(code.shl(queries, eight), eight))
    return code.add(sums, code.add(low, code.mul(code.lshr(rows, eight), code.ashr(queries, eight))))


@operation(SUMS, SUMS, BYTES, BYTES)
def add_pairs(code: Code, sums: Any, row: Any, query: Any) -> Any:
    """Add the products of 32 unsigned bytes of a row with 32 signed ones of a query vector, in pairs."""
    return _add_pairs(code, sums, row, query)


@operation(SUMS, SUMS, ADDRESS, ADDRESS)
def add_products(code: Code, sums: Any, row: Any, query: Any) -> Any:
    """Add the products of 4 unsigned bytes of a row with 8 query vectors, packed as int8 [8][4]."""
    rows = code.bitcast(code.repeat(code.read(row, I32), 8), BYTES.shape)
    return _add_pairs(code, sums, rows, code.read(query, BYTES.shape))


def _joined(code: Code, sums: Any) -> Any:
    words, sixteen = code.bitcast(sums, _WORDS), _WORDS([16] * 8)
    return code.add(code.ashr(code.shl(words, sixteen), sixteen), code.ashr(words, sixteen))


@operation(FLOATS, SUMS, types.float32)
def scaled(code: Code, sums: Any, scale: Any) -> Any:
    """Join each query vector's two sums, and multiply by a row's scale."""
    return code.fmul(code.sitofp(_joined(code, sums), FLOATS.shape), code.repeat(scale, 8))


@operation(types.float32, SUMS, types.float32, SUMS, types.float32)
def weighted_totals(code: Code, first: Any, first_scale: Any, second: Any, second_scale: Any) -> Any:
    """The total of each register's sums times its scale, added. It rounds as `scaled` does."""
    low, high = [0, 1, 16, 17, 4, 5, 20, 21], [2, 3, 18, 19, 6, 7, 22, 23]
    low, high = ([*half, *(lane + 8 for lane in half)] for half in (low, high))
    both = code.add(code.pick(first, second, low), code.pick(first, second, high))
    for size in (8, 4):  # Even and odd sums stay apart, and so within 16 bits.
        both = code.add(code.pick(both, both, range(size)), code.pick(both, both, range(size, 2 * size)))
    both = code.sext(both, ir.VectorType(I32, 4))
    totals = code.sitofp(code.add(both, code.pick(both, both, [1, 0, 3, 2])), ir.VectorType(F32, 4))
    first, second = (code.extract_element(totals, I32(at)) for at in (0, 2))
    return code.fadd(code.fmul(first, first_scale), code.fmul(second, second_scale))


@operation(FLOATS, types.float32)
def same_floats(code: Code, value: Any) -> Any:
    return code.repeat(value, 8)


@operation(FLOATS, FLOATS, FLOATS, FLOATS)
def add_times(code: Code, sums: Any, first: Any, second: Any) -> Any:
    return code.fadd(sums, code.fmul(first, second))


@operation(types.void, ADDRESS, FLOATS, FLOATS)
def keep_larger_sum(code: Code, address: Any, first: Any, second: Any) -> None:
    """Raise the 8 floats at an address to `first + second`."""
    new, old = code.fadd(first, second), code.read(address, first.type)
    code.write(address, code.select(code.fcmp_ordered(">", new, old), new, old))


@operation(BYTES, FLOATS, FLOATS, FLOATS, FLOATS, ADDRESS)
def to_bytes(code: Code, first: Any, second: Any, third: Any, fourth: Any, factors: Any) -> Any:
    """`128 + value * factor` for 32 values and the 32 floats at `factors`, clamped to a byte."""
    values = code.pick(code.pick(first, second, range(16)), code.pick(third, fourth, range(16)), range(32))
    floats, words = values.type, ir.VectorType(I32, 32)
    values = code.fadd(code.fmul(values, code.read(factors, floats)), floats([128.5] * 32))
    top = floats([255.0] * 32)
    values = code.select(code.fcmp_ordered("<", values, top), values, top)
    values = code.select(code.fcmp_ordered(">", values, floats(None)), values, floats(None))
    return code.trunc(code.fptosi(values, words), BYTES.shape)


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
