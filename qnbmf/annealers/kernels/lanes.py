"""A numba type for eight floats that are computed on together, as SIMD instructions.

An array whose last axis has `LANES` entries is read and written along that axis by `load` and `store`. Arithmetic,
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

LANES = 8

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FUSABLE = ("contract",)

# For the functions that kernels call. They allocate nothing, so they need not count references.
device = njit(nogil=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _call(name: str) -> Callable[[Any, Any], Any]:
    def build(builder: Any, value: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64"), [value])

    return build


def _define(function: Any, build: Callable[..., Any], arity: int = 2) -> None:
    def lanewise(*kinds: Any) -> _Lanes | None:
        return _lanes if _lanes in kinds else None

    type_callable(function)(lambda context: (lambda a: lanewise(a)) if arity == 1 else (lambda a, b: lanewise(a, b)))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *(_spread(context, builder, *pair) for pair in zip(values, signature.args, strict=True)))

    for kinds in [(_Lanes,)] if arity == 1 else [(_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)]:
        lower_builtin(function, *kinds)(lower)


for _function in (operator.add, operator.iadd):
    _define(_function, lambda builder, a, b: builder.fadd(a, b, flags=_FUSABLE))
for _function in (operator.sub, operator.isub):
    _define(_function, lambda builder, a, b: builder.fsub(a, b, flags=_FUSABLE))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSABLE))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(operator.lt, lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("<", a, b), _VECTOR))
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
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()) if wide else array.data, [offset])


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Return `array[index]` of a C-ordered array: its lanes, or one number if `index` names every axis."""
    wide = array.ndim > (len(index) if isinstance(index, types.BaseTuple) else 1)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, wide), align=8 if wide else None)

    return (_lanes if wide else array.dtype)(array, index), build


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Set the lanes `array[index]` of a C-ordered array."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _spread(context, builder, values[2], signature.args[2])
        builder.store(vector, _address(context, builder, signature, values, True), align=8)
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
def spread(typing: Any, number: Any) -> Any:
    """Return `number` in every lane."""
    return _lanes(number), lambda context, builder, signature, values: _spread(context, builder, values[0], number)


def scratch(*shape: int, clear: bool = True) -> NDArray[np.float64]:
    """Return an array of shape (*shape, LANES) that starts on a cache line: zeros, if `clear`."""
    size = math.prod(shape) * LANES
    memory = (np.zeros if clear else np.empty)(size + LANES)
    skip = -memory.ctypes.data // 8 % LANES
    return memory[skip : skip + size].reshape(*shape, LANES)


def in_blocks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `values` with the last axis padded with zeros, and cut into blocks of `LANES`."""
    *outer, length = values.shape
    blocks = scratch(*outer, -(-length // LANES))
    blocks.reshape(*outer, -1)[..., :length] = values
    return blocks
