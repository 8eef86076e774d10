"""A product with weights in a packing of one's own: 4-bit codes into a table, with a scale for every 64."""

from opsmith import dsl


@dsl.register_op_compute("Nf4MatMul")
def nf4_matmul(x: dsl.Tensor, codes: dsl.Tensor, table: dsl.Tensor, scales: dsl.Tensor) -> dsl.Tensor:
    def weight(k: dsl.Expr, n: dsl.Expr) -> dsl.Expr:
        byte = codes[n, k // 2]
        return table[dsl.select(k % 2 == 0, byte >> 4, byte & 15)] * scales[n, k // 64]

    return dsl.matmul(x, dsl.compute([x.shape[-1], codes.shape[0]], weight))
