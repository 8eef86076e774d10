"""The operator of my_gelu.cpp, in Python."""

import math

from opsmith.dsl import Tensor, register_op_compute, verf


@register_op_compute("MyGelu")
def my_gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + verf(x / math.sqrt(2)))
