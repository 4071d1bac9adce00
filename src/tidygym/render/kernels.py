"""Numba options and primitives that the rendering kernels share."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from tidygym.geometry import Array, Triple

f32 = np.float32
u32 = np.uint32
u64 = np.uint64
"""An unsigned index avoids Numba's check for negative indices, which prevents vectorisation."""
_OPTIONS: dict[str, Any] = {"cache": True, "error_model": "numpy", "_nrt": False}
compile_kernel = njit(fastmath={"nsz", "contract"}, **_OPTIONS)
"""For kernels that allocate no array. Without reference counting, they compile and call each other faster.

Divisions stay exact, so that a pixel has the same value in any lane of a vector.
"""
inline_kernel = njit(fastmath={"nsz", "contract"}, forceinline=True, **_OPTIONS)
"""For kernels that run for each face or span, where a call would pass every field of every array."""
inline_exact_kernel = njit(fastmath=False, forceinline=True, **_OPTIONS)
"""The same without fused multiply-add, which would open cracks between faces."""


def _generate_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    offset = builder.mul(arguments[1], builder.extract_value(array.strides, 0))
    address = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # read, keep in all caches, data


def _resolve_prefetch(_typing_context: Any, array: Any, index: Any) -> Any:
    return types.void(array, types.intp), _generate_prefetch


prefetch_row: Any = intrinsic(_resolve_prefetch)
"""`prefetch_row(array, index)` starts loading `array[index]` into the CPU cache. `index` may be out of range."""


@inline_kernel
def prefetch_corners(rows: Array, faces: Array, face: int) -> None:
    """Prefetch the `rows` of the vertices of `face`, which may be -1 for the background."""
    for vertex in get_face(faces, max(face, 0)):
        prefetch_row(rows, vertex)


@inline_kernel
def get_face(faces: Array, face: int) -> tuple[u32, u32, u32]:
    return u32(faces[u32(face), 0]), u32(faces[u32(face), 1]), u32(faces[u32(face), 2])


@inline_kernel
def get_vertex(rows: Array, index: int) -> Triple:
    return np.float64(rows[index, 0]), np.float64(rows[index, 1]), np.float64(rows[index, 2])
