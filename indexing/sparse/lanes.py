"""Vector steps over a tile of 16-bit bounds, as generic LLVM code that suits any processor."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from lateshard.indexing.sparse.postings import TILE

GROUP = 32  # Lanes that are compared at once.
_BYTE, _HALF, _WORD, _LONG = (ir.IntType(bits) for bits in (8, 16, 32, 64))


def _place(builder: Any, address: Any, kind: Any) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def _load(builder: Any, address: Any, element: Any, lanes: int) -> Any:
    kind = ir.VectorType(element, lanes)
    return builder.load(_place(builder, address, kind), align=1, typ=kind)


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    first = builder.insert_element(empty, value, _WORD(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_WORD, lanes), None))


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(GROUP)), _LONG)


@intrinsic
def finish_tile(_typing: Any, sums: Any, columns: Any, count: Any, offset: Any, allowed: Any) -> Any:
    """Add `count` columns to the tile of sums at an address, and return its greatest sum.

    `columns` holds an address and a 16-bit factor for each. A lane gains `(byte * factor >> 8) + 1` from
    each column, and then becomes 0 if its byte at the address `allowed` is 0.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, columns, count, offset, allowed = arguments
        pairs = context.make_array(signature.args[1])(context, builder, columns).data
        halves, words = ir.VectorType(_HALF, TILE), ir.VectorType(_WORD, TILE)
        ones = _splat(builder, builder.trunc(count, _HALF), TILE)
        total = cgutils.alloca_once_value(builder, builder.add(_load(builder, sums, _HALF, TILE), ones))
        with cgutils.for_range(builder, count) as loop:
            at = builder.shl(loop.index, _LONG(1))
            address = builder.load(builder.gep(pairs, [at]))
            factor = builder.trunc(builder.load(builder.gep(pairs, [builder.add(at, _LONG(1))])), _HALF)
            column = builder.zext(_load(builder, builder.add(address, offset), _BYTE, TILE), halves)
            # The high half of a 16-bit product is one instruction on x86 and two on ARM.
            raised = builder.zext(builder.shl(column, _splat(builder, _HALF(8), TILE)), words)
            product = builder.mul(raised, builder.zext(_splat(builder, factor, TILE), words))
            high = builder.trunc(builder.lshr(product, _splat(builder, _WORD(16), TILE)), halves)
            builder.store(builder.add(builder.load(total), high), total)
        flags = _load(builder, allowed, _BYTE, TILE)
        wanted = builder.icmp_unsigned("!=", flags, ir.Constant(flags.type, None))
        kept = builder.select(wanted, builder.load(total), ir.Constant(halves, None))
        builder.store(kept, _place(builder, sums, halves), align=1)
        shape = ir.FunctionType(_HALF, [halves])
        greatest = cgutils.get_or_insert_function(
            builder.module, shape, f"llvm.vector.reduce.umax.v{TILE}i16"
        )
        return builder.zext(builder.call(greatest, [kept]), _LONG)

    return types.int64(types.int64, columns, types.int64, types.int64, types.int64), generate


@intrinsic
def reaching(_typing: Any, sums: Any, cut: Any) -> Any:
    """A bit for each of the `GROUP` sums at an address: whether it is at least `cut`, which fits 16 bits."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        cuts = _splat(builder, builder.trunc(arguments[1], _HALF), GROUP)
        return _bits(builder, builder.icmp_unsigned(">=", _load(builder, arguments[0], _HALF, GROUP), cuts))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def nonzero(_typing: Any, address: Any) -> Any:
    """A bit for each of the `GROUP` bytes at an address: whether it is set."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        flags = _load(builder, arguments[0], _BYTE, GROUP)
        return _bits(builder, builder.icmp_unsigned("!=", flags, ir.Constant(flags.type, None)))

    return types.int64(types.int64), generate


@intrinsic
def lowest_bit(_typing: Any, bits: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate
