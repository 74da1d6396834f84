"""Vector steps over a tile of 16-bit bounds, as generic LLVM code that suits any processor."""

from typing import Any

from llvmlite import ir
from numba import types

from lateshard.indexing.core.native import prefetch
from lateshard.indexing.core.registers import ADDRESS, I8, I16, I64, INTEGER, Code, operation
from lateshard.indexing.modes.sparse.postings import GROUP, TILE

AHEAD = 384  # Bytes. A processor's own prefetcher loses track of so many columns at once.
_BYTES, _HALVES = ir.VectorType(I8, GROUP), ir.VectorType(I16, GROUP)


def _splat(code: Code, value: Any, element: ir.IntType) -> Any:
    return code.repeat(code.trunc(value, element), GROUP)


def _bits(code: Code, flags: Any) -> Any:
    return code.zext(code.bitcast(flags, ir.IntType(GROUP)), I64)


def _levels(code: Code, packed: Any, shift: Any) -> Any:
    return code.and_(code.lshr(packed, _splat(code, shift, I16)), _HALVES([15] * GROUP))


def _fetch_ahead(address: int) -> None:
    prefetch(address + AHEAD)


def _read_tile(code: Code, address: Any) -> Any:
    code.call_python(_fetch_ahead, types.void(ADDRESS), address)
    return code.read(address, _HALVES)


@operation(INTEGER, ADDRESS, ADDRESS, INTEGER, INTEGER)
def finish_tile(code: Code, sums: Any, columns: Any, count: Any, offset: Any) -> Any:
    """Add `count` columns, each from a byte offset, to the tile of sums at an address. Gives the greatest.

    At `columns` lie an address and a factor for each, as int64.
    """
    places = [code.add(sums, I64(2 * first)) for first in range(0, TILE, GROUP)]
    totals = [code.variable(code.read(place, _HALVES)) for place in places]
    with code.counting_loop(count) as loop:
        pair = code.add(columns, code.shl(loop.index, I64(4)))
        factor = _splat(code, code.read(pair, I64, 8), I16)
        packed = _read_tile(code, code.add(code.read(pair, I64), offset))
        for group, total in enumerate(totals):
            gain = code.mul(_levels(code, packed, I64(4 * group)), factor)
            code.store(code.add(code.load(total), gain), total)

    greatest = _HALVES(None)
    for total in map(code.load, totals):
        greatest = code.select(code.icmp_unsigned(">", total, greatest), total, greatest)
    with code.if_then(code.icmp_signed(">", count, I64(0))):
        for place, total in zip(places, totals, strict=True):
            code.write(place, code.load(total))
    return code.zext(code.named(f"llvm.vector.reduce.umax.v{GROUP}i16", I16, greatest), I64)


@operation(types.void, ADDRESS, ADDRESS, INTEGER)
def add_tile(code: Code, sums: Any, address: Any, factor: Any) -> None:
    """To the tile of 8-bit sums at an address, add a column's levels there, times `factor` 256ths."""
    packed, factors = _read_tile(code, address), _splat(code, factor, I16)
    for group in range(TILE // GROUP):
        place = code.add(sums, I64(group * GROUP))
        gain = code.lshr(code.mul(_levels(code, packed, I64(4 * group)), factors), _HALVES([8] * GROUP))
        code.write(place, code.add(code.read(place, _BYTES), code.trunc(gain, _BYTES)))


@operation(INTEGER, ADDRESS, INTEGER)
def in_column(code: Code, column: Any, first: Any) -> Any:
    """A bit for each of the `GROUP` chunks from `first`: whether the column at an address has it."""
    tile, lane = code.udiv(first, I64(TILE)), code.urem(first, I64(TILE))
    packed = code.read(code.add(column, code.mul(tile, I64(TILE // 2))), _HALVES)
    levels = _levels(code, packed, code.udiv(lane, I64(GROUP // 4)))
    return _bits(code, code.icmp_unsigned("!=", levels, _HALVES(None)))


@operation(INTEGER, ADDRESS, INTEGER)
def reaching(code: Code, sums: Any, cut: Any) -> Any:
    """A bit for each of the `GROUP` sums at an address: whether it is at least `cut`, which fits 16 bits."""
    return _bits(code, code.icmp_unsigned(">=", code.read(sums, _HALVES), _splat(code, cut, I16)))


@operation(INTEGER, ADDRESS, INTEGER)
def bytes_reaching(code: Code, address: Any, cut: Any) -> Any:
    """The same for `GROUP` bytes, and a cut that fits 8 bits."""
    return _bits(code, code.icmp_unsigned(">=", code.read(address, _BYTES), _splat(code, cut, I8)))
