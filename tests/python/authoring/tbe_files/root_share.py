"""A static operator in the earlier namespace, with a raw formula among its calls."""

import te.lang.cce
from te import tvm
from te.platform.fusion_manager import fusion_manager
from topi import generic
from topi.cce import util


@fusion_manager.register("root_share")
def root_share_compute(input_x, output_y, axis=-1, kernel_name="root_share"):
    shape = [size.value for size in input_x.shape]
    floor = tvm.const(0.25, input_x.dtype)
    raised = tvm.compute(shape, lambda *i: tvm.max(input_x(*i), floor), name="raised", tag="elewise")
    roots = te.lang.cce.vsqrt(te.lang.cce.round_to(raised, 1.5, 0), priority_flag=1)
    total = te.lang.cce.sum(roots, axis=util.axis_check(len(shape), axis), keepdims=True)
    return te.lang.cce.vmul(roots, te.lang.cce.broadcast(te.lang.cce.vrec(total), shape))


@util.check_input_type(dict, dict, int, str)
def root_share(input_x, output_y, axis=-1, kernel_name="root_share"):
    shape, dtype = input_x.get("shape"), input_x.get("dtype").lower()
    util.check_kernel_name(kernel_name)
    util.check_shape_rule(shape)
    util.check_tensor_shape_size(shape)
    util.check_dtype_rule(dtype, ("float16", "float32"))
    data = tvm.placeholder(shape, name="data", dtype=dtype)
    res = root_share_compute(data, output_y, axis, kernel_name)
    with tvm.target.cce():
        schedule = generic.auto_schedule(res)
    config = {"print_ir": False, "need_build": True, "name": kernel_name, "tensor_list": [data, res]}
    te.lang.cce.cce_build_code(schedule, config)
