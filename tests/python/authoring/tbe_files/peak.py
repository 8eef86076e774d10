"""A dynamic reduction, whose compute function is registered under another spelling."""

import tbe.dsl as tbe
from tbe import tvm
from tbe.common.register import register_op_compute, register_operator
from tbe.common.utils import para_check, shape_util


@register_op_compute("peak")
def peak_compute(x, y, axes, keepdims, kernel_name="peak", impl_mode="high_performance"):
    return tbe.reduce_max(tbe.vabs(x), axis=axes, keepdims=keepdims, impl_mode=impl_mode)


@register_operator("Peak")
@para_check.check_op_params(
    para_check.REQUIRED_INPUT,
    para_check.REQUIRED_OUTPUT,
    para_check.REQUIRED_ATTR_LIST_INT,
    para_check.OPTION_ATTR_BOOL,
    para_check.KERNEL_NAME,
)
def peak(x, y, axes, keep_dims=False, kernel_name="peak"):
    x["rel_pos_to_reduce"] = "before"
    axes = shape_util.axis_check(len(x["shape"]), axes)
    axes_desc = {"shape": [len(axes)], "value": axes, "rel_pos_to_reduce": "axis"}
    schedules, tensors = [], []
    for case, case_axes in tbe.classify([x, axes_desc], "reduce", {"keepdims": keep_dims}):
        with tbe.compute():
            shape = shape_util.variable_shape([case, case_axes], op_mode="reduce")[0]
            data = tvm.placeholder(shape, dtype=x["dtype"], name="data")
            res = peak_compute(data, y, case_axes.get("value"), keep_dims)
            tensors.append([data, res])
        with tvm.target.cce():
            schedules.append(tbe.auto_schedule(res))
    tbe.build(schedules, {"name": kernel_name, "tensor_list": tensors})
