"""A static operator in the present namespace, which broadcasts."""

import tbe.dsl as tbe
from tbe import tvm
from tbe.common.register import register_op_compute
from tbe.common.utils import para_check, shape_util


@register_op_compute("Axpy", op_mode="static")
def axpy_compute(input_x, input_y, output_z, alpha, kernel_name="axpy"):
    """alpha * x + y"""
    shape_x, shape_y = shape_util.shape_to_list(input_x.shape), shape_util.shape_to_list(input_y.shape)
    _, _, shape = shape_util.broadcast_shapes(
        shape_x, shape_y, param_name_input1="input_x", param_name_input2="input_y"
    )
    scaled = tbe.vmuls(tbe.broadcast(input_x, shape), tvm.const(alpha, dtype=input_x.dtype))
    return tbe.vadd(scaled, tbe.broadcast(input_y, shape))


@para_check.check_op_params(
    para_check.REQUIRED_INPUT,
    para_check.REQUIRED_INPUT,
    para_check.REQUIRED_OUTPUT,
    para_check.REQUIRED_ATTR_FLOAT,
    para_check.KERNEL_NAME,
)
def axpy(x, y, z, alpha, kernel_name="axpy"):
    dtype = x.get("dtype").lower()
    para_check.check_dtype(dtype, ("float16", "float32"), param_name="x")
    shape_x, shape_y, shape = shape_util.broadcast_shapes(x.get("shape"), y.get("shape"))
    if len(shape) > 1 and shape[-1] == 1:
        del shape_x[-1], shape_y[-1]
    data_x = tvm.placeholder(shape_x, name="data_x", dtype=dtype)
    data_y = tvm.placeholder(shape_y, name="data_y", dtype=dtype)
    res = axpy_compute(data_x, data_y, z, alpha, kernel_name)
    with tvm.target.cce():
        schedule = tbe.auto_schedule(res)
    tbe.build(schedule, {"name": kernel_name, "tensor_list": (data_x, data_y, res)})
