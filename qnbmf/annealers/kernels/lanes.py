"""A numba type for 64 bytes of floats that are computed on together, as SIMD instructions.

An array whose last axis holds 8 float64 or 16 float32 is read and written along it by `load` and `store`. Arithmetic,
`min`, `max`, `abs` and `math.sqrt` work lane by lane, a number stands for itself in every lane, and a comparison gives
0 or 1. Left to itself, numba would not keep such sums in registers.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

LANES = 8  # Of float64. There are twice as many of float32.

_FUSABLE = ("contract",)

# For the functions that kernels call. They allocate nothing, so they need not count references.
device = njit(nogil=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, LANES * 64 // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


def _repeat(builder: Any, number: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, count)(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: _Lanes) -> Any:
    return value if kind == lanes else _repeat(builder, context.cast(builder, value, kind, lanes.dtype), lanes.count)


def _call(name: str) -> Callable[[Any, Any], Any]:
    def build(builder: Any, value: Any) -> Any:
        kind, suffix = (
            ir.FunctionType(value.type, [value.type]),
            f"v{value.type.count}{value.type.element.intrinsic_name}",
        )
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}"), [value])

    return build


def _define(function: Any, build: Callable[..., Any], arity: int = 2) -> None:
    def lanewise(*kinds: Any) -> _Lanes | None:
        return next((kind for kind in kinds if isinstance(kind, _Lanes)), None)

    type_callable(function)(lambda context: (lambda a: lanewise(a)) if arity == 1 else (lambda a, b: lanewise(a, b)))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return build(builder, *(_spread(context, builder, *pair, signature.return_type) for pair in pairs))

    for kinds in [(_Lanes,)] if arity == 1 else [(_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)]:
        lower_builtin(function, *kinds)(lower)


for _function in (operator.add, operator.iadd):
    _define(_function, lambda builder, a, b: builder.fadd(a, b, flags=_FUSABLE))
for _function in (operator.sub, operator.isub):
    _define(_function, lambda builder, a, b: builder.fsub(a, b, flags=_FUSABLE))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSABLE))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(operator.lt, lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("<", a, b), a.type))
_define(operator.gt, lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), a.type))
_define(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define(abs, _call("fabs"), arity=1)
_define(math.sqrt, _call("sqrt"), arity=1)


def _address(context: Any, builder: Any, signature: Any, values: Any, wide: bool) -> Any:
    kind, index_kind = signature.args[:2]
    array = context.make_array(kind)(context, builder, values[0])
    if isinstance(index_kind, types.BaseTuple):
        pairs = list(zip(cgutils.unpack_tuple(builder, values[1]), index_kind, strict=True))
    else:
        pairs = [(values[1], index_kind)]
    offset = context.get_constant(types.intp, 0)
    for (index, own_kind), size in zip(pairs, cgutils.unpack_tuple(builder, array.shape), strict=False):
        offset = builder.add(builder.mul(offset, size), context.cast(builder, index, own_kind, types.intp))
    element = context.get_data_type(_Lanes(kind.dtype) if wide else kind.dtype)
    return builder.gep(builder.bitcast(array.data, element.as_pointer()), [offset])


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Return `array[index]` of a C-ordered array: its lanes, or one number if `index` names every axis."""
    wide = array.ndim > (len(index) if isinstance(index, types.BaseTuple) else 1)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, wide), align=4 if wide else None)

    return (_Lanes(array.dtype) if wide else array.dtype)(array, index), build


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Set the lanes `array[index]` of a C-ordered array."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _spread(context, builder, values[2], signature.args[2], _Lanes(array.dtype))
        builder.store(vector, _address(context, builder, signature, values, True), align=4)
        return context.get_dummy_value()

    return types.none(array, index, value), build


@intrinsic
def put(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Set one number of a C-ordered array, without the cost of allowing for negative indices."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number = context.cast(builder, values[2], signature.args[2], array.dtype)
        builder.store(number, _address(context, builder, signature, values, False))
        return context.get_dummy_value()

    return types.none(array, index, value), build


@intrinsic
def spread(typing: Any, number: Any, array: Any) -> Any:
    """Return `number` in every lane, for lanes like those of `array`."""
    lanes = _Lanes(array.dtype)
    return lanes(number, array), lambda context, builder, _, values: _spread(context, builder, values[0], number, lanes)


@intrinsic
def if_less(typing: Any, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` in the lanes where `first` is less than `second`, and `otherwise` in the rest, bit for bit."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = builder.select(builder.fcmp_ordered("<", *values[:2]), *values[2:])
        return _call("arithmetic.fence")(builder, chosen)  # Or LLVM makes masked stores, which AVX2 on AMD does slowly.

    return then(first, second, then, otherwise), build


def _bitwise(build: Callable[[Any, Any, Any], Any]) -> Any:
    """Return an operation between float32 lanes, taken as words of 32 bits, and an integer."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        numbers = _repeat(builder, builder.trunc(values[1], ir.IntType(32)), values[0].type.count)
        return builder.bitcast(build(builder, builder.bitcast(values[0], numbers.type), numbers), values[0].type)

    return intrinsic(lambda typing, word, number: (word(word, types.int64), lower))


bits_and, bits_or = _bitwise(ir.IRBuilder.and_), _bitwise(ir.IRBuilder.or_)
bits_left, bits_right = _bitwise(ir.IRBuilder.shl), _bitwise(ir.IRBuilder.lshr)


def scratch(*shape: int, clear: bool = True, dtype: type = np.float64) -> NDArray[Any]:
    """Return an array of shape (*shape, lanes) that starts on a cache line: zeros, if `clear`."""
    size = 64 * math.prod(shape)
    memory = (np.zeros if clear else np.empty)(size + 64, np.uint8)
    skip = -memory.ctypes.data % 64
    return memory[skip : skip + size].view(dtype).reshape(*shape, 64 // np.dtype(dtype).itemsize)


def in_blocks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `values` with the last axis padded with zeros, and cut into blocks of `LANES`."""
    *outer, length = values.shape
    blocks = scratch(*outer, -(-length // LANES))
    blocks.reshape(*outer, -1)[..., :length] = values
    return blocks
