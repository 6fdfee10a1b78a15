"""Fixed-width vectors that stay in registers across a loop, which numba's arrays do not.

They are LLVM's portable vector types: LLVM splits them to fit whatever the CPU has. Offsets count
elements from the start of a C-contiguous array and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, register_model

intrinsic: Any = _intrinsic(prefer_literal=True)

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTER_FLOATS = 256 if "+avx512f" in _FEATURES else 64
"""How many floats a loop may keep in registers: half of what AVX-512 has, or AVX2 and Arm.

More would spill to the stack, which in some runs quarters the speed. Results do not depend on it.
"""


class Vector(types.Type):
    """The numba type of `width` numbers of one `dtype`."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def _pointer(context: Any, builder: Any, array_type: Any, args: Any, vector: Vector) -> Any:
    data = context.make_array(array_type)(context, builder, args[0]).data
    return builder.bitcast(
        builder.gep(data, [args[1]]), context.get_value_type(vector).as_pointer()
    )


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    if value_type == vector:
        return value
    value = context.cast(builder, value, value_type, vector.dtype)
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    lanes = ir.Constant(ir.VectorType(ir.IntType(32), vector.width), None)
    return builder.shuffle_vector(first, empty, lanes)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _sum(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
    if isinstance(vector.dtype, types.Float):
        return builder.fadd(left, right, flags=("contract",))
    return builder.add(left, right)


@intrinsic
def zeros(_: Any, dtype: Any, width: Any) -> Any:
    """Return `width` zeros."""
    vector = Vector(dtype.instance_type, width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), None)

    return vector(dtype, width), emit


@intrinsic
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """Return the `width` elements that start at `offset`."""
    vector = Vector(array.dtype, width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, array, args, vector), align=1)

    return vector(array, types.intp, width), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` at `offset`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, array, args, vector), align=1)

    return types.none(array, types.intp, vector), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for the cache line at `offset`, without waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        line = _pointer(context, builder, array, args, Vector(types.uint8, 64))
        reading, keep, is_data = (ir.IntType(32)(flag) for flag in (0, 3, 1))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, reading, keep, is_data)

    return types.none(array, types.intp), emit


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    """Return ``left + right``; `right` is a number or a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _sum(builder, left, args[0], _broadcast(context, builder, args[1], right, left))

    return left(left, right), emit


@intrinsic
def square(_: Any, vector: Any) -> Any:
    """Return the squares of floats."""
    return vector(vector), lambda context, builder, signature, args: builder.fmul(args[0], args[0])


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """Return float32 as float64."""
    wide = Vector(types.float64, vector.width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fpext(args[0], context.get_value_type(wide))

    return wide(vector), emit


@intrinsic
def add_scaled(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """Return ``total + factor * vector``, for floats; `factor` is a number or a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factors = _broadcast(context, builder, args[1], factor, vector)
        return _sum(builder, total, args[0], builder.fmul(factors, args[2], flags=("contract",)))

    return total(total, factor, vector), emit


@intrinsic
def count_shared_bits(_: Any, mask: Any, vector: Any) -> Any:
    """Return the number of bits set in ``mask & vector``, lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shared = builder.and_(_broadcast(context, builder, args[0], mask, vector), args[1])
        name = f"llvm.ctpop.v{vector.width}i{vector.dtype.bitwidth}"
        return _call(builder, name, shared.type, shared)

    return vector(mask, vector), emit


@intrinsic
def count_below(_: Any, vector: Any, limit: Any) -> Any:
    """Return how many of at most 64 floats are less than `limit`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limits = _broadcast(context, builder, args[1], limit, vector)
        bits = builder.bitcast(builder.fcmp_ordered("<", args[0], limits), ir.IntType(vector.width))
        return builder.zext(builder.ctpop(bits), ir.IntType(64))

    return types.int64(vector, limit), emit
