"""Linear layers in 8 bits. Activations and weights take the same form, in blocks of 128 channels.

A block is rotated by a Hadamard transform, which spreads out the few huge channels that transformers have and
leaves dot products as they were. Then each token, or row of weights, gets its own scale for the block.

Two things make the product quicker than a general 8-bit one:

- Sums stay in 16 bits for a whole block. A sum covers 64 channels, whose norm is at most 181 on each side, so
  it ends below 2**15, however it has wrapped on the way.
- Winograd's identity (1968) halves the multiplications: a1*w1 + a2*w2 = (a1 + w2)(a2 + w1) - a1*a2 - w1*w2.
  The last two terms each depend on one side alone, and are stored with it as its correction. `vpmaddubsw`
  clips a pair of products at 2**15, but that takes eight values that are all large and of the right signs.

A block of a panel has 34 rows of 16 words, with a lane for each token. Rows 0, 2, ... 30 hold the first 64
channels as bytes, plus 63, since `vpmaddubsw` takes one side unsigned. Rows 1, 3, ... 31 hold the other 64.
Then come the corrections and the scales.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from lateshard.indexing.core.native import keep, kernel, prefetch
from lateshard.indexing.core.registers import ADDRESS, F32, I8, I16, I32, Code, operation
from lateshard.indexing.models.int8.lanes import (
    LANES,
    ROW,
    larger,
    load,
    load_same,
    root,
    same,
    store,
    store_bytes,
)

BLOCK = 128
LARGEST = 63
"""So that two values add up within a byte."""
LARGEST_IF_PADDED = 39
"""A block that is filled up with zeros rotates into halves that are alike. This keeps its pairs from clipping."""
LARGEST_NORM = 177
"""Rounding 64 values adds at most 4."""
TILE = 4
"""Outputs at a time, whose sums and operands just fill the 16 vector registers. Widths are multiples of it."""

_STEPS = BLOCK // 8
_ROWS = 2 * _STEPS + 2
_CORRECTIONS, _SCALES, _BLOCK_BYTES = (_ROWS - 2) * ROW, (_ROWS - 1) * ROW, _ROWS * ROW
_EIGHT_FLOATS = ir.VectorType(F32, 8)


def as_panels(rows: np.ndarray) -> np.ndarray:
    """[rows, channels] as float32 [panels, channels, 16], filled up with zeros."""
    padded = np.zeros((-(-len(rows) // LANES), LANES, rows.shape[1]), np.float32)
    padded.reshape(-1, rows.shape[1])[: len(rows)] = rows
    panels = aligned(len(padded), rows.shape[1])
    panels[:] = padded.transpose(0, 2, 1)
    return panels


def aligned(panels: int, channels: int) -> np.ndarray:
    """Empty panels whose rows are whole cache lines."""
    size = panels * channels * LANES
    memory = np.empty(size + LANES, np.float32)
    start = -memory.ctypes.data % ROW // 4
    return memory[start : start + size].reshape(panels, channels, LANES)


def quantise_weights(matrix: np.ndarray) -> np.ndarray:
    """The codes of a matrix [outputs, inputs]."""
    # The identity needs the weights' halves swapped, which the rotation does if the second half is negated.
    signs = np.where(np.arange(matrix.shape[1]) % BLOCK < BLOCK // 2, 1, -1).astype(np.float32)
    return quantise(as_panels(matrix * (signs / BLOCK)))


@kernel
def quantise(values: np.ndarray) -> np.ndarray:
    """Panels give codes: int32 [panels, blocks, 34, 16]."""
    panels, channels, _ = values.shape
    codes = np.empty((panels, (channels + BLOCK - 1) // BLOCK, _ROWS, LANES), np.int32)
    scratch = np.empty((BLOCK, LANES), np.float32)
    rotated, target = np.int64(scratch.ctypes.data), np.int64(codes.ctypes.data)
    for panel in range(panels):
        for first in range(0, channels, BLOCK):
            source = np.int64(values.ctypes.data) + (panel * channels + first) * ROW
            is_padded = channels - first < BLOCK
            if is_padded:
                for row in range(BLOCK):
                    store(
                        rotated + row * ROW, load(source + row * ROW) if first + row < channels else same(0)
                    )
                source = rotated
            _rotate(source, rotated)
            scale = _scale(rotated, LARGEST_IF_PADDED if is_padded else LARGEST)
            factor = same(1) / scale
            for step in range(_STEPS):
                rows = rotated + 4 * step * ROW
                store_bytes(target + 2 * step * ROW, rows, factor, LARGEST)
                store_bytes(target + (2 * step + 1) * ROW, rows + BLOCK // 2 * ROW, factor, 0)
            _store_corrections(target)
            store(target + _SCALES, scale)
            target += _BLOCK_BYTES
    keep(scratch)
    return codes


@kernel
def multiply(codes: np.ndarray, weights: np.ndarray, bias: np.ndarray, out: np.ndarray, add: bool) -> None:
    """Set panels [panels, outputs, 16] to the product plus the bias, or add that to them."""
    panels, blocks = codes.shape[:2]
    outputs = out.shape[1]
    # Weights come from main memory, so each tile asks for its share of the next 16 outputs' weights.
    lines = (_ROWS * TILE - 1) // (LANES * panels) + 1
    for first in range(0, outputs, LANES):
        own_weights = np.int64(weights.ctypes.data) + first // LANES * blocks * _BLOCK_BYTES
        ahead, rows = own_weights + blocks * _BLOCK_BYTES, min(LANES, outputs - first)
        for panel in range(panels):
            target = np.int64(out.ctypes.data) + (panel * outputs + first) * ROW
            for row in range(rows):
                start = load_same(np.int64(bias.ctypes.data) + 4 * (first + row))
                store(target + row * ROW, start + load(target + row * ROW) if add else start)
            for block in range(blocks):
                tokens = np.int64(codes.ctypes.data) + (panel * blocks + block) * _BLOCK_BYTES
                for row in range(0, rows, TILE):
                    for _ in range(lines):
                        prefetch(ahead)
                        ahead += ROW
                    _add_tile(target + row * ROW, tokens, own_weights + block * _BLOCK_BYTES + 4 * row)


@operation(types.void, ADDRESS, ADDRESS)
def _rotate(code: Code, source: Any, target: Any) -> None:
    """The Hadamard transform of 128 rows, without its factor. Each pass keeps its rows in registers."""
    for origin, count, gap in ((source, 8, 1), (target, 4, 8), (target, 4, 32)):
        halves_apart = 2 * gap
        with code.counting_loop(source.type(2 * BLOCK // count)) as loop:
            group, within = (f(loop.index, source.type(halves_apart)) for f in (code.udiv, code.urem))
            first = code.add(code.mul(group, source.type(halves_apart * count)), within)
            offset = code.mul(first, source.type(ROW // 2))
            rows = [code.read(code.add(origin, offset), _EIGHT_FLOATS, at * gap * ROW) for at in range(count)]
            for _ in range(count.bit_length() - 1):
                pairs = list(zip(rows[::2], rows[1::2], strict=True))
                rows = [code.fadd(*pair) for pair in pairs] + [code.fsub(*pair) for pair in pairs]
            for at, row in enumerate(rows):
                code.write(code.add(code.add(target, offset), source.type(at * gap * ROW)), row)


@kernel
def _scale(rotated: int, largest: int) -> Any:
    """The least that keeps each value within `largest`, and both sums' channels within LARGEST_NORM."""
    low = high = peak = same(1e-30)
    for rows in range(rotated, rotated + BLOCK * ROW, 4 * ROW):
        a, b, c, d = load(rows), load(rows + ROW), load(rows + 2 * ROW), load(rows + 3 * ROW)
        a, b, c, d = a * a, b * b, c * c, d * d
        low, high = low + (a + b), high + (c + d)
        peak = larger(peak, larger(larger(a, b), larger(c, d)))
    return root(larger(peak * same(1 / (largest * largest)), larger(low, high) * same(1 / LARGEST_NORM**2)))


class _Registers:
    """The processor's widest. A row takes one of AVX-512's or two of AVX2's, with the same results."""

    def __init__(self, code: Code) -> None:
        size = ROW if code.avx512 else ROW // 2
        self._code = code
        self.parts = range(0, ROW, size)
        self.bytes, self.halves = ir.VectorType(I8, size), ir.VectorType(I16, size // 2)
        self.floats = ir.VectorType(F32, size // 4)

    def pair_products(self, unsigned: Any, signed: Any) -> Any:
        name = "avx512.pmaddubs.w.512" if self._code.avx512 else "avx2.pmadd.ub.sw"
        return self._code.named(f"llvm.x86.{name}", self.halves, unsigned, signed)

    def pair_sums(self, halves: Any) -> Any:
        """As floats."""
        name = "avx512.pmaddw.d.512" if self._code.avx512 else "avx2.pmadd.wd"
        words, ones = ir.VectorType(I32, self.floats.count), self.halves([1] * self.halves.count)
        return self._code.sitofp(self._code.named(f"llvm.x86.{name}", words, halves, ones), self.floats)


@operation(types.void, ADDRESS)
def _store_corrections(code: Code, block: Any) -> None:
    """Minus the sum of (first + 63) * second, which also takes out what the other side's 63 brings in."""
    registers = _Registers(code)
    largest = registers.bytes([LARGEST] * registers.bytes.count)
    for part in registers.parts:
        total = registers.halves(None)
        for step in range(_STEPS):
            first, second = (code.read(block, registers.bytes, (2 * step + at) * ROW + part) for at in (0, 1))
            total = code.sub(total, registers.pair_products(code.add(first, largest), second))
        code.write(code.add(block, block.type(_CORRECTIONS + part)), total)


@operation(types.void, ADDRESS, ADDRESS, ADDRESS)
def _add_tile(code: Code, target: Any, tokens: Any, weights: Any) -> None:
    """Add one block's products for 16 tokens to the rows of 4 outputs."""
    registers = _Registers(code)
    parts, bytes_, halves, floats = registers.parts, registers.bytes, registers.halves, registers.floats

    def weight(address: Any, offset: int, shape: ir.Type) -> Any:
        return code.bitcast(code.repeat(code.read(address, I32, offset), floats.count), shape)

    sums = {}
    for output in range(TILE):
        for part in parts:
            corrections = code.read(tokens, halves, _CORRECTIONS + part)
            start = code.add(corrections, weight(weights, _CORRECTIONS + 4 * output, halves))
            sums[output, part] = code.variable(start)

    with code.counting_loop(tokens.type(_STEPS)) as loop:
        offset = code.mul(loop.index, tokens.type(2 * ROW))
        own_tokens, own_weights = code.add(tokens, offset), code.add(weights, offset)
        values = {part: [code.read(own_tokens, bytes_, row + part) for row in (0, ROW)] for part in parts}
        for output in range(TILE):
            others = [weight(own_weights, row + 4 * output, bytes_) for row in (0, ROW)]
            for part in parts:
                products = registers.pair_products(*map(code.add, values[part], others))
                code.store(code.add(code.load(sums[output, part]), products), sums[output, part])

    for (output, part), total in sums.items():
        scale = code.fmul(
            code.read(tokens, floats, _SCALES + part), weight(weights, _SCALES + 4 * output, floats)
        )
        place = code.add(target, target.type(output * ROW + part))
        terms = registers.pair_sums(code.load(total)), scale, code.read(place, floats)
        code.write(place, code.named(f"llvm.fma.v{floats.count}f32", floats, *terms))
