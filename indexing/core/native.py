"""What every numba kernel shares: how it is compiled, and how one call reaches many shards.

A kernel takes a table of addresses with a row for each shard, so the cost of calling it does not grow with
the number of shards. Whoever builds a table must keep its arrays alive.
"""

import contextlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from zlib import crc32

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from lateshard.indexing.core import compiling, private_numba

private_numba.before_compiling(compiling.notice)

_CALLED_BY_ANY_KERNEL = ("native.py", "private_numba.py", "registers.py", "topk.py")


@cache
def _edition(package: str) -> str:
    """Changes with any file that a package's kernels may call into. numba watches only a kernel's own."""
    here = Path(__file__).parent
    files = {*(here / name for name in _CALLED_BY_ANY_KERNEL), *here.parent.glob(f"{package}/*.py")}
    return f"{crc32(b''.join(file.read_bytes() for file in sorted(files))):08x}"


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and keep the machine code on disk."""
    package = "/".join(function.__module__.split(".")[2:-1])
    function.__qualname__ += f"_{_edition(package)}"  # numba names its cache files after this.
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # Where neither the install nor the user's cache folder can be written, each process compiles.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def keep_freed_memory() -> None:
    """glibc gives memory back to the system once twice its largest freed block is spare. A search's few megabytes
    would then be faulted in anew each time, which takes longer than using them."""
    np.empty(24 << 20, np.uint8)


def address_table(rows: Sequence[Sequence[np.ndarray | int]], width: int) -> np.ndarray:
    """An int64 table [rows, width]. A contiguous array becomes its address, and a number stays as it is."""
    cells = [[cell.ctypes.data if isinstance(cell, np.ndarray) else cell for cell in row] for row in rows]
    return np.array(cells, np.int64).reshape(len(rows), width)


@intrinsic
def pointer(_typing: Any, address: Any, dtype: Any) -> Any:
    """Inside a kernel, `pointer(address, np.uint16)[i]` reads or writes element i, with no index checks."""
    result = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, dtype), generate


@numba.njit(inline="always")
def view(address: int, length: int, dtype: Any) -> np.ndarray:
    """Inside a kernel, the array at an address."""
    return numba.carray(pointer(address, dtype), length)


@numba.njit(inline="always")
def row_at(table: np.ndarray, number: int) -> Any:
    """A row of a table of addresses as a pointer, which unlike an array is passed on without counting references."""
    return pointer(np.int64(table.ctypes.data) + 8 * table.shape[1] * number, np.int64)


@intrinsic
def prefetch(_typing: Any, address: Any) -> Any:
    """Ask for a cache line that will be read soon. Any address is safe."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        word, place = ir.IntType(32), ir.IntType(8).as_pointer()
        shape = ir.FunctionType(ir.VoidType(), [place, word, word, word])
        function = private_numba.declared(builder, shape, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], place), word(0), word(3), word(1)])

    return types.void(types.int64), generate


@intrinsic
def keep(_typing: Any, array: Any) -> Any:
    """Keep an array alive up to this point. numba frees one after its last use, blind to its address."""
    return types.void(array), lambda *_: None
