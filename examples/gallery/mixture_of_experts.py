"""A mixture of experts. x is [t, d], router [d, experts], up [experts, d, h] and down [experts, h, d]."""

from opsmith import dsl
from opsmith.dsl import Tensor


def by_expert(rows: Tensor, weights: Tensor, chosen: Tensor) -> Tensor:
    """Each row times the matrix that it has chosen."""
    k = dsl.reduce_axis(weights.shape[1])
    shape = (*chosen.shape, weights.shape[2])
    return dsl.compute(shape, lambda t, s, n: dsl.sum(rows(t, s, k) * weights(chosen(t, s), k, n), k))


@dsl.register_op_compute("MixtureOfExperts")
def mixture_of_experts(x: Tensor, router: Tensor, up: Tensor, down: Tensor, active: int = 2) -> Tensor:
    scores, chosen = dsl.topk(x @ router, active, direction="descend", return_type="both")
    shares = dsl.exp(scores - scores[:, :1])
    hidden = by_expert(dsl.broadcast(x[:, None], (*chosen.shape, x.shape[1])), up, chosen)
    outputs = by_expert(hidden * dsl.sigmoid(hidden), down, chosen)
    y: Tensor = (outputs * (shares / shares.sum(-1, keepdims=True))[:, :, None]).sum(1)
    return y
