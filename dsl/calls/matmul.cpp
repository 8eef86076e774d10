#include "opsmith/dsl/matmul.h"

#include "opsmith/dsl/convert.h"
#include "opsmith/dsl/ir/call.h"

namespace opsmith {

using namespace detail;

namespace {

Tensor scaled_product(Call call, const Tensor& a, const Tensor& b, const GemmOptions& options,
                      std::string_view addend_name) {
  call.check_dtype("a", a, numbers);
  call.check_same_dtype("b", b, "a", a);
  if (a.rank() < 2 || b.rank() < 2) call.fail("got {} and {}, expected at least two axes in each", a, b);
  const Dim depth = a.shape()[options.trans_a ? -2 : -1];
  call.check_extent("b", b, b.rank() - (options.trans_b ? 1 : 2), depth,
                    formatted("the inner size of `a`, {}", a.shape()));
  const DType dtype = options.dst_dtype.value_or(a.dtype());
  const DType wide = accumulator_dtype(a.dtype(), dtype);

  const auto batch_of = [](const Tensor& x) {
    return Shape(std::vector(x.shape().begin(), x.shape().end() - 2));
  };
  const std::vector<Dim> batch = new_indices(call.broadcast_shape(batch_of(a), batch_of(b)));
  const Dim i = new_index("i", a.shape()[options.trans_a ? -1 : -2]);
  const Dim j = new_index("i", b.shape()[options.trans_b ? -2 : -1]);
  const Dim k = new_index("k", depth);
  const auto with_batch = [](std::vector<Dim> indices, const Dim& outer, const Dim& inner) {
    indices.insert(indices.end(), {outer, inner});
    return indices;
  };
  const auto factor = [&](const Tensor& x, bool is_turned, const Dim& row, const Dim& column) {
    const std::vector<Dim> own = call.broadcast_indices(batch_of(x), batch);
    return element(cast_to(x, wide, true, call.location()),
                   is_turned ? with_batch(own, column, row) : with_batch(own, row, column));
  };
  const Expr left = factor(a, options.trans_a, i, k);
  const Expr right = factor(b, options.trans_b, k, j);
  const Tensor total = call.reduce(Op::add, with_batch(batch, i, j), {k}, left * right);

  const auto times = [&](std::string_view name, const Expr& scalar, const Expr& value) {
    return scalar->op == Op::constant && scalar->value == 1 ? value : call.scalar(name, scalar, wide) * value;
  };
  const std::optional<Tensor>& addend = options.tensor_c;
  if (addend && addend->dtype() != dtype) {
    call.fail("argument `{}`: got {}, expected the result's dtype, {}", addend_name, *addend, dtype);
  }
  return call.map(total.shape(), [&](const std::vector<Dim>& at) {
    const Expr scaled = times("alpha", options.alpha, element(total, at));
    return cast(addend ? scaled + times("beta", options.beta, cast(call.broadcast_element(*addend, at), wide))
                       : scaled,
                dtype);
  });
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options, Location caller) {
  const GemmOptions plain{.tensor_c = options.tensor_bias,
                          .trans_a = options.trans_a,
                          .trans_b = options.trans_b,
                          .dst_dtype = options.dst_dtype};
  return scaled_product({"matmul", caller}, a, b, plain, "tensor_bias");
}

Tensor matmul(const Tensor& a, const Tensor& b, bool trans_a, bool trans_b, Location caller) {
  return matmul(a, b, {.trans_a = trans_a, .trans_b = trans_b}, caller);
}

Tensor gemm(const Tensor& a, const Tensor& b, const GemmOptions& options, Location caller) {
  return scaled_product({"gemm", caller}, a, b, options, "tensor_c");
}

}  // namespace opsmith
