"""Vector registers as values in numba kernels, and a short way to write operations on them in LLVM."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from lateshard.indexing.core import private_numba

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32 = ir.FloatType()
ADDRESS = INTEGER = types.int64


class Register(types.Type):
    def __init__(self, element: ir.Type, count: int) -> None:
        super().__init__(f"{count}x{element}")
        self.shape = ir.VectorType(element, count)


@register_model(Register)
class _RegisterModel(models.PrimitiveModel):
    def __init__(self, manager: Any, register: Register) -> None:
        super().__init__(manager, register, register.shape)


class Code:
    """An LLVM builder, with the few idioms that the operations share."""

    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        self._context = context
        self.builder = builder
        features = private_numba.target_features(context).split(",")
        self.avx2, self.avx512 = "+avx2" in features, "+avx512bw" in features

    def __getattr__(self, name: str) -> Any:
        return getattr(self.builder, name)

    def named(self, name: str, result: ir.Type, *arguments: Any) -> Any:
        shape = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(private_numba.declared(self.builder, shape, name), arguments)

    def counting_loop(self, count: Any) -> Any:
        return private_numba.counting_loop(self.builder, count)

    def variable(self, initial: Any) -> Any:
        return private_numba.variable(self.builder, initial)

    def call_python(self, function: Callable[..., Any], signature: Any, *arguments: Any) -> Any:
        return private_numba.call_python(self._context, self.builder, function, signature, arguments)

    def read(self, address: Any, shape: ir.Type, offset: int = 0) -> Any:
        place = self.gep(self.inttoptr(address, I8.as_pointer()), [I32(offset)])
        return self.load(self.bitcast(place, shape.as_pointer()), align=1, typ=shape)

    def write(self, address: Any, value: Any) -> None:
        self.store(value, self.inttoptr(address, value.type.as_pointer()), align=1)

    def pick(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        return self.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))

    def repeat(self, value: Any, count: int) -> Any:
        single = self.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, I32(0))
        return self.pick(single, single, [0] * count)


def operation(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that emits LLVM code callable from kernels, with these types."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return emit(Code(context, builder), *arguments)

        @wraps(emit)
        def typer(*_types: Any) -> Any:
            return result(*parameters), generate

        typer.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]
        return intrinsic(typer)

    return decorate


def loader(register: Register) -> Any:
    @operation(register, ADDRESS)
    def load(code: Code, address: Any) -> Any:
        return code.read(address, register.shape)

    return load


def storer(register: Register) -> Any:
    @operation(types.void, ADDRESS, register)
    def store(code: Code, address: Any, value: Any) -> None:
        code.write(address, value)

    return store


@operation(INTEGER, INTEGER)
def lowest_bit(code: Code, value: Any) -> Any:
    return code.cttz(value, ir.IntType(1)(1))


@operation(INTEGER, INTEGER)
def count_bits(code: Code, value: Any) -> Any:
    return code.ctpop(value)
