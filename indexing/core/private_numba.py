"""numba's names that are not public. Check each when numba is upgraded.

Importing this does not import numba, which takes too long for the commands that need no kernel.
A `builder` is LLVM's, and a `context` is what numba hands to an intrinsic.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any


def compiler_lock() -> Any:
    """The lock that numba holds while it compiles. None if numba has not been imported."""
    return getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)


def before_compiling(call: Callable[[Any], None]) -> None:
    """It gets each Python function whose machine code is not on disk."""
    from numba.core import event

    class Listener(event.Listener):
        def on_start(self, started: Any) -> None:
            call(started.data["dispatcher"].py_func)

        def on_end(self, _ended: Any) -> None:
            pass

    event.register("numba:compile", Listener())


def host_features() -> str:
    """This processor's, such as "+avx2,-avx512f"."""
    from numba.core.codegen import get_host_cpu_features

    return get_host_cpu_features()


def target_features(context: Any) -> str:
    """Those that the code is being compiled for, in the same form."""
    return context.codegen().magic_tuple()[2]


def declared(builder: Any, shape: Any, name: str) -> Any:
    """A function by its name, such as one of LLVM's intrinsics."""
    from numba.core import cgutils

    return cgutils.get_or_insert_function(builder.module, shape, name)


def counting_loop(builder: Any, count: Any) -> Any:
    """What is emitted in its `with` block runs `count` times. The block's value has the `index`."""
    from numba.core import cgutils

    return cgutils.for_range(builder, count)


def variable(builder: Any, initial: Any) -> Any:
    """A place on the stack, which LLVM turns into a register."""
    from numba.core import cgutils

    return cgutils.alloca_once_value(builder, initial)


def call_python(context: Any, builder: Any, function: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    """Compile a Python function, and emit a call to it."""
    return context.compile_internal(builder, function, signature, arguments)
