#include "opsmith/ops/onnx/heads.h"

#include "opsmith/dsl/matmul.h"

namespace opsmith::ops::onnx {
namespace {

Tensor shared_among(const Tensor& x, const Dim& heads) {
  const Shape& s = x.shape();
  if (s[1] == heads) return x;
  return reshape(broadcast(reshape(x, {s[0], s[1], 1, s[2], s[3]}), {s[0], s[1], heads / s[1], s[2], s[3]}),
                 replaced(s, 1, heads));
}

}  // namespace

Tensor by_head(const Tensor& x, const std::string& name, std::optional<int64_t> heads) {
  expect_rank(x, name, 3, 4);
  if (x.rank() == 4) return x;
  const int64_t count = heads.value_or(0);
  expect_positive(count, "the number of heads of " + name);
  return transpose(reshape(x, {x.shape()[0], x.shape()[1], count, x.shape()[2] / count}), {0, 2, 1, 3});
}

Tensor heads_merged(const Tensor& x) {
  const Shape& s = x.shape();
  return reshape(transpose(x, {0, 2, 1, 3}), {s[0], s[2], s[1] * s[3]});
}

Tensor scores_of(const Tensor& queries, const Tensor& keys, std::optional<float> scale) {
  const Tensor wide = widened(queries);
  const Expr factor = scale ? constant(*scale, wide.dtype()) : 1 / sqrt(cast(wide.shape()[3], wide.dtype()));
  return vmuls(matmul(wide, shared_among(cast_to(keys, wide.dtype()), wide.shape()[1]), false, true), factor);
}

Tensor soft_capped(const Tensor& scores, float cap) { return cap > 0 ? cap * vtanh(scores / cap) : scores; }

Tensor weights_of(const Tensor& scores, ImplMode impl_mode) {
  return softmax_of(scores, -1, impl_mode, MaskedRows::zeros);
}

Tensor mixed_by(const Tensor& weights, const Tensor& values) {
  return matmul(weights, shared_among(cast_to(values, weights.dtype()), weights.shape()[1]));
}

Tensor rotated(const Tensor& heads, const Tensor& cosines, const Tensor& sines, bool is_interleaved) {
  const Tensor wide = widened(heads);
  const Dim half = cosines.shape()[2];
  const Shape angles = {wide.shape()[0], wide.shape()[2], half};
  if (min(2 * half - 1, wide.shape()[3]) == wide.shape()[3]) {
    refuse("cos_cache", to_string(cosines), "at most half as many angles as a head has elements");
  }
  const Tensor cosine = broadcast(cast_to(cosines, wide.dtype()), angles);
  const Tensor sine = broadcast(cast_to(sines, wide.dtype()), angles);
  return compute(wide.shape(), [&](const Index& b, const Index& h, const Index& t, const Index& d) {
    const Expr pair = is_interleaved ? d / 2 : d % half;
    const Expr is_first = is_interleaved ? d % 2 == 0 : d < half;
    const Dim distance = is_interleaved ? 1 : half;
    const Expr other = select(is_first, -wide(b, h, t, d + distance), wide(b, h, t, d - distance));
    const Expr turned = (wide(b, h, t, d) * cosine(b, t, pair)) + (other * sine(b, t, pair));
    return cast(select(d < 2 * half, turned, wide(b, h, t, d)), heads.dtype());
  });
}

}  // namespace opsmith::ops::onnx
