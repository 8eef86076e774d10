"""Mamba's selective scan. u and dt are [t, d], b and c are [t, n], and a is [d, n]."""

from opsmith import dsl
from opsmith.dsl import Tensor


@dsl.register_op_compute("SelectiveScan")
def selective_scan(u: Tensor, dt: Tensor, b: Tensor, c: Tensor, a: Tensor) -> Tensor:
    def step(h: Tensor, x: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        u, dt, b, c = x
        h = dsl.exp(dt[:, None] * a) * h + (dt * u)[:, None] * b
        return h, (h * c).sum(-1)

    y: Tensor = dsl.scan(step, dsl.broadcast(0.0, a.shape, a.dtype), (u, dt, b, c))[1]
    return y
