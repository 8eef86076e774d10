"""A dynamic operator in the present namespace, which broadcasts."""

import tbe.dsl as tbe
from tbe import tvm
from tbe.common import platform
from tbe.common.register import register_op_compute, register_operator
from tbe.common.utils import para_check, shape_util


@register_op_compute("SquaredGap", op_mode="dynamic", support_fusion=True)
def squared_gap_compute(x, y, z, kernel_name="squared_gap"):
    dtype = x.dtype
    if dtype == "float16" and platform.api_check_support("tbe.dsl.vmul", "float32"):
        x, y = tbe.cast_to(x, "float32"), tbe.cast_to(y, "float32")
    _, _, shape = shape_util.broadcast_shapes(x.shape, y.shape)
    gap = tbe.vsub(tbe.broadcast(x, shape), tbe.broadcast(y, shape))
    return tbe.cast_to(tbe.vmul(gap, gap), dtype)


@register_operator("SquaredGap")
@para_check.check_op_params(
    para_check.REQUIRED_INPUT, para_check.REQUIRED_INPUT, para_check.REQUIRED_OUTPUT, para_check.KERNEL_NAME
)
def squared_gap(x, y, z, kernel_name="squared_gap"):
    shape_util.compare_tensor_dict_key(x, y, "dtype")
    para_check.check_elewise_shape_range([x, y], support_broadcast=True)
    schedules, tensors = [], []
    for case_x, case_y in tbe.classify([x, y], "broadcast"):
        with tbe.compute():
            shape_x, shape_y = shape_util.variable_shape([case_x, case_y])
            data_x = tvm.placeholder(shape_x, dtype=x["dtype"], name="data_x")
            data_y = tvm.placeholder(shape_y, dtype=y["dtype"], name="data_y")
            res = squared_gap_compute(data_x, data_y, z, kernel_name)
            tensors.append((data_x, data_y, res))
        with tvm.target.cce():
            schedules.append(tbe.auto_schedule(res))
    tbe.build(schedules, {"name": kernel_name, "tensor_list": tensors, "build_args": {"unknown": True}})
