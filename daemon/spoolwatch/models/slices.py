"""A cheaper translation of `array[start:stop]`, which kernels use to reach every part of a flat state.

numba clamps the start to the array's length, after which LLVM cannot tell that two parts do not overlap. Here only the
length is clamped, which gives the same view, since an empty one is never read.
"""

import operator
from typing import Any

from numba import types
from numba.core.imputils import impl_ret_borrowed
from numba.extending import lower_builtin
from numba.np import arrayobj


@lower_builtin(operator.getitem, types.Array, types.SliceType)  # type: ignore[untyped-decorator]
def _slice(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, slice_type = signature.args
    if array_type.ndim != 1 or array_type.layout != "C" or slice_type.has_step:
        return arrayobj.getitem_arraynd_intp(context, builder, signature, args)
    array, bounds = (context.make_helper(builder, *typed) for typed in zip(signature.args, args, strict=True))
    size, zero = builder.extract_value(array.shape, 0), context.get_constant(types.intp, 0)

    def at_least_zero(value: Any) -> Any:
        return builder.select(builder.icmp_signed("<", value, zero), zero, value)

    def from_front(bound: Any) -> Any:
        return builder.select(builder.icmp_signed("<", bound, zero), at_least_zero(builder.add(bound, size)), bound)

    start, stop = from_front(bounds.start), from_front(bounds.stop)
    length = at_least_zero(builder.sub(builder.select(builder.icmp_signed("<", stop, size), stop, size), start))
    data = builder.gep(array.data, [start])
    view = arrayobj.make_view(context, builder, array_type, array, signature.return_type, data, [length], array.strides)
    return impl_ret_borrowed(context, builder, signature.return_type, view._getvalue())
