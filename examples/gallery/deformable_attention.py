"""Deformable attention on one level: each query samples a few points, given as (x, y) in [0, 1].

values is [rows, columns, heads, d], points [queries, heads, p, 2] and weights [queries, heads, p].
"""

from opsmith import dsl
from opsmith.dsl import Expr, Tensor


@dsl.register_op_compute("DeformableAttention")
def deformable_attention(values: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    rows, columns, heads, d = values.shape

    def tap(q: Expr, h: Expr, p: Expr, corner: Expr) -> tuple[Expr, Expr]:
        """One of the four pixels round a point, and its share, which is 0 outside the image."""
        x, y = points(q, h, p, 0) * columns - 0.5, points(q, h, p, 1) * rows - 0.5
        column, row = dsl.floor(x) + corner % 2, dsl.floor(y) + corner // 2
        is_inside = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
        share = (1 - abs(x - column)) * (1 - abs(y - row)) * weights(q, h, p)
        return dsl.cast(row * columns + column, "int32"), dsl.select(is_inside, share, 0)

    pixels, shares = (x.reshape(points.shape[0], heads, -1) for x in dsl.compute((*weights.shape, 4), tap))
    flat, k = values.reshape(-1, heads, d), dsl.reduce_axis(shares.shape[2])
    shape = (points.shape[0], heads, d)
    return dsl.compute(shape, lambda q, h, c: dsl.sum(shares(q, h, k) * flat(pixels(q, h, k), h, c), k))
