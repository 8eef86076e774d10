"""The distance by dynamic time warping between each pair of rows of a, [batch, n], and b, [batch, m]."""

import math

from opsmith import dsl
from opsmith.dsl import Tensor


@dsl.register_op_compute("TimeWarping")
def time_warping(a: Tensor, b: Tensor) -> Tensor:
    (batch, n), m = a.shape, b.shape[1]
    backwards = b[:, ::-1]

    def step(last: tuple[Tensor, Tensor], d: Tensor) -> tuple[tuple[Tensor, Tensor], None]:
        """The cells of the diagonal i + j = d need only the two diagonals before it."""
        before, earlier = last

        def cell(p: dsl.Expr, i: dsl.Expr) -> dsl.Expr:
            j = d() - i
            from_above = dsl.where(i > 0, dsl.min(before(p, i - 1), earlier(p, i - 1)), math.inf)
            best = dsl.where(d() == 0, 0.0, dsl.min(from_above, before(p, i)))
            cost = abs(a(p, i) - backwards(p, m - 1 - j))
            return dsl.select((j >= 0) & (j < m), best + cost, math.inf)

        return (dsl.compute((batch, n), cell), before), None

    far = dsl.broadcast(math.inf, (batch, n))
    (last, _), _ = dsl.scan(step, (far, far), dsl.compute((n + m - 1,), lambda d: d))
    distances: Tensor = last[:, -1]
    return distances
