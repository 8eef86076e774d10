"""The gated delta rule. q, k and v are [t, heads, size]; the log of the gate, and beta, are [t, heads]."""

from opsmith import dsl
from opsmith.dsl import Tensor


@dsl.register_op_compute("GatedDeltaRule")
def gated_delta_rule(q: Tensor, k: Tensor, v: Tensor, gate: Tensor, beta: Tensor) -> Tensor:
    def step(s: Tensor, x: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        q, k, v, gate, beta = x
        s = s * dsl.exp(gate)[:, None, None]
        error = v - (s * k[:, :, None]).sum(1)
        s = s + k[:, :, None] * (beta[:, None] * error)[:, None, :]
        return s, (s * q[:, :, None]).sum(1)

    zeros = dsl.broadcast(0.0, (*k.shape[1:], v.shape[2]), v.dtype)
    y: Tensor = dsl.scan(step, zeros, (q, k, v, gate, beta))[1]
    return y
