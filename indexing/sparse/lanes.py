"""Vector steps over a tile of 16-bit bounds, as generic LLVM code that suits any processor."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from lateshard.indexing.native import prefetch
from lateshard.indexing.sparse.postings import GROUP, TILE

AHEAD = 384  # Bytes. A processor's own prefetcher loses track of so many columns at once.
_BYTE, _HALF, _WORD, _LONG = (ir.IntType(bits) for bits in (8, 16, 32, 64))


def _load(builder: Any, address: Any, element: Any) -> Any:
    kind = ir.VectorType(element, GROUP)
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1, typ=kind)


def _store(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.inttoptr(address, vector.type.as_pointer()), align=1)


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, GROUP), None)
    first = builder.insert_element(empty, value, _WORD(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_WORD, GROUP), None))


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(GROUP)), _LONG)


def _is_set(builder: Any, vector: Any) -> Any:
    return builder.icmp_unsigned("!=", vector, ir.Constant(vector.type, None))


def _levels(builder: Any, packed: Any, shift: Any) -> Any:
    return builder.and_(builder.lshr(packed, _splat(builder, shift)), _splat(builder, _HALF(15)))


def _fetch_ahead(address: int) -> None:
    prefetch(address + AHEAD)


@intrinsic
def finish_tile(_typing: Any, sums: Any, columns: Any, count: Any, offset: Any) -> Any:
    """Add `count` columns, each from a byte offset, to the tile of sums at an address. Gives the greatest.

    `columns` holds an address and a factor for each.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, columns, count, offset = arguments
        pairs = context.make_array(signature.args[1])(context, builder, columns).data
        places = [builder.add(sums, _LONG(2 * first)) for first in range(0, TILE, GROUP)]
        totals = [cgutils.alloca_once_value(builder, _load(builder, place, _HALF)) for place in places]
        with cgutils.for_range(builder, count) as loop:
            pair = builder.gep(pairs, [builder.shl(loop.index, _LONG(1))])
            address = builder.add(builder.load(pair), offset)
            factor = _splat(builder, builder.trunc(builder.load(builder.gep(pair, [_LONG(1)])), _HALF))
            context.compile_internal(builder, _fetch_ahead, types.void(types.int64), [address])
            packed = _load(builder, address, _HALF)
            for group, total in enumerate(totals):
                gain = builder.mul(_levels(builder, packed, _HALF(4 * group)), factor)
                builder.store(builder.add(builder.load(total), gain), total)

        greatest = _splat(builder, _HALF(0))
        for total in map(builder.load, totals):
            greatest = builder.select(builder.icmp_unsigned(">", total, greatest), total, greatest)
        with builder.if_then(builder.icmp_signed(">", count, _LONG(0))):
            for place, total in zip(places, totals, strict=True):
                _store(builder, place, builder.load(total))
        shape = ir.FunctionType(_HALF, [greatest.type])
        reduce = cgutils.get_or_insert_function(builder.module, shape, f"llvm.vector.reduce.umax.v{GROUP}i16")
        return builder.zext(builder.call(reduce, [greatest]), _LONG)

    return types.int64(types.int64, columns, types.int64, types.int64), generate


@intrinsic
def add_tile(_typing: Any, sums: Any, packed: Any, factor: Any) -> Any:
    """To the tile of 8-bit sums at an address, add a column's levels there, times `factor` 256ths."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        sums, address, factor = arguments
        context.compile_internal(builder, _fetch_ahead, types.void(types.int64), [address])
        packed, factors = _load(builder, address, _HALF), _splat(builder, builder.trunc(factor, _HALF))
        for group in range(TILE // GROUP):
            place = builder.add(sums, _LONG(group * GROUP))
            total = _load(builder, place, _BYTE)
            gain = builder.mul(_levels(builder, packed, _HALF(4 * group)), factors)
            gain = builder.trunc(builder.lshr(gain, _splat(builder, _HALF(8))), total.type)
            _store(builder, place, builder.add(total, gain))

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def in_column(_typing: Any, column: Any, first: Any) -> Any:
    """A bit for each of the `GROUP` chunks from `first`: whether the column at an address has it."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        column, first = arguments
        tile, lane = builder.udiv(first, _LONG(TILE)), builder.urem(first, _LONG(TILE))
        packed = _load(builder, builder.add(column, builder.mul(tile, _LONG(TILE // 2))), _HALF)
        shift = builder.trunc(builder.udiv(lane, _LONG(GROUP // 4)), _HALF)
        return _bits(builder, _is_set(builder, _levels(builder, packed, shift)))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def reaching(_typing: Any, sums: Any, cut: Any) -> Any:
    """A bit for each of the `GROUP` sums at an address: whether it is at least `cut`, which fits 16 bits."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        cuts = _splat(builder, builder.trunc(arguments[1], _HALF))
        return _bits(builder, builder.icmp_unsigned(">=", _load(builder, arguments[0], _HALF), cuts))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def bytes_reaching(_typing: Any, address: Any, cut: Any) -> Any:
    """The same for `GROUP` bytes, and a cut that fits 8 bits."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        cuts = _splat(builder, builder.trunc(arguments[1], _BYTE))
        return _bits(builder, builder.icmp_unsigned(">=", _load(builder, arguments[0], _BYTE), cuts))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def count_bits(_typing: Any, bits: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


@intrinsic
def lowest_bit(_typing: Any, bits: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate
