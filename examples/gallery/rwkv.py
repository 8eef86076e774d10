"""RWKV-4's weighted average. k and v are [t, d]; the log of the decay, and the bonus, are [d]."""

from opsmith import dsl
from opsmith.dsl import Tensor

State = tuple[Tensor, Tensor, Tensor]


@dsl.register_op_compute("Rwkv")
def rwkv(k: Tensor, v: Tensor, decay: Tensor, bonus: Tensor) -> Tensor:
    def with_term(state: State, fade: Tensor | float, key: Tensor, value: Tensor) -> State:
        """Both sums are kept over exp(peak), so that neither overflows."""
        total, weight, peak = state
        top = dsl.max(peak + fade, key)
        old, new = dsl.exp(peak + fade - top), dsl.exp(key - top)
        return old * total + new * value, old * weight + new, top

    def step(state: State, x: tuple[Tensor, Tensor]) -> tuple[State, Tensor]:
        total, weight, _ = with_term(state, 0.0, x[0] + bonus, x[1])
        return with_term(state, decay, *x), total / weight

    zeros = dsl.broadcast(0.0, decay.shape)
    y: Tensor = dsl.scan(step, (zeros, zeros, zeros - 1e30), (k, v))[1]
    return y
