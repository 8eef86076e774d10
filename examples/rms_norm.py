"""The norm of Llama's family: `--ops rms_norm.py --replace 'LlamaRMSNorm=MyRmsNorm(epsilon=1e-5)'`."""

from opsmith.dsl import Tensor, reduce_mean, register_op_compute, vrsqrt


@register_op_compute("MyRmsNorm")
def rms_norm(x: Tensor, weight: Tensor, epsilon: float = 1e-6) -> Tensor:
    return x * vrsqrt(reduce_mean(x * x, [-1], keepdims=True) + epsilon) * weight
