// A sparse matrix, in compressed rows, times a dense one.

#include <opsmith/opsmith.h>

using namespace opsmith;

Tensor csr_product(const Tensor& values, const Tensor& columns, const Tensor& starts, const Tensor& dense) {
  return compute({starts.shape()[0] - 1, dense.shape()[1]}, [&](const Index& i, const Index& j) {
    const Axis k = reduce_axis(starts(i), starts(i + 1));
    return sum(values(k) * dense(columns(k), j), k);
  });
}
const auto csr_product_op =
    register_op_compute("CsrProduct", csr_product, {"values", "columns", "starts", "dense"});
