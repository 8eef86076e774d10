#include <cmath>

#include "opsmith/dsl/matmul.h"
#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

/// [batch, heads, positions, size], from that or from [batch, positions, heads * size].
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

/// Neighbouring heads of the queries share one of these.
Tensor shared_among(const Tensor& x, const Dim& heads) {
  const Shape& s = x.shape();
  if (s[1] == heads) return x;
  return reshape(broadcast(reshape(x, {s[0], s[1], 1, s[2], s[3]}), {s[0], s[1], heads / s[1], s[2], s[3]}),
                 replaced(s, 1, heads));
}

/// A mask that is too short hides the keys beyond it.
Tensor as_bias(const Tensor& mask, const Tensor& scores) {
  const Tensor bias =
      mask.dtype() == boolean
          ? each(mask,
                 [&](const Expr& is_seen) { return select(is_seen, constant(0, scores.dtype()), -INFINITY); })
          : cast_to(mask, scores.dtype());
  const Shape shape = replaced(mask.shape(), axis_in(mask, -1), scores.shape()[3]);
  return broadcast(placed(bias, Exprs(mask.rank(), Dim(0)), shape, -INFINITY), scores.shape());
}

Tensors attention(const Tensor& q, const Tensor& k, const Tensor& v, const Optional& mask,
                  const Optional& past_keys, const Optional& past_values, const Optional& key_counts,
                  bool is_causal, std::optional<int64_t> kv_heads, std::optional<int64_t> q_heads,
                  size_t shown, std::optional<float> scale, float softcap,
                  std::optional<int64_t> softmax_precision, ImplMode impl_mode) {
  const Tensor queries = widened(by_head(q, "Q", q_heads));
  const Tensor keys =
      past_keys ? concat({*past_keys, by_head(k, "K", kv_heads)}, 2) : by_head(k, "K", kv_heads);
  const Tensor values =
      past_values ? concat({*past_values, by_head(v, "V", kv_heads)}, 2) : by_head(v, "V", kv_heads);
  const Dim& heads = queries.shape()[1];
  const DType wide = queries.dtype();

  const Expr factor = scale ? constant(*scale, wide) : 1 / sqrt(cast(queries.shape()[3], wide));
  const Tensor scores = vmuls(matmul(queries, shared_among(cast_to(keys, wide), heads), false, true), factor);
  const Tensor masked = set_value(
      mask ? scores + as_bias(*mask, scores) : scores,
      [&](const Indices& i) {
        const Expr is_ahead = is_causal && i[3] > i[2] + (past_keys ? past_keys->shape()[2] : 0);
        return key_counts ? is_ahead || i[3] >= (*key_counts)(i[0]) : is_ahead;
      },
      -INFINITY);
  const Tensor capped = softcap > 0 ? softcap * vtanh(masked / softcap) : masked;
  const bool is_in_f64 = softmax_precision && dtype_from(*softmax_precision) == f64;
  const Tensor weights = cast_to(softmax(cast_to(capped, is_in_f64 ? f64 : wide), -1, impl_mode), wide);
  const Tensor result = cast_to(matmul(weights, shared_among(cast_to(values, wide), heads)), q.dtype());

  const Tensors stages = {scores, masked, capped, weights};
  if (shown >= stages.size()) refuse("qk_matmul_output_mode", std::to_string(shown), "0 to 3");
  return {q.rank() == 3 ? heads_merged(result) : result, keys, values, cast_to(stages[shown], q.dtype())};
}
const auto attention_op = define("Attention", attention,
                                 {"Q",
                                  "K",
                                  "V",
                                  "attn_mask",
                                  "past_key",
                                  "past_value",
                                  "nonpad_kv_seqlen",
                                  {"is_causal", false},
                                  "kv_num_heads",
                                  "q_num_heads",
                                  {"qk_matmul_output_mode", 0},
                                  "scale",
                                  {"softcap", 0},
                                  "softmax_precision"});

Tensor rotary_embedding(const Tensor& x, const Tensor& cosines, const Tensor& sines,
                        const Optional& positions, bool is_interleaved, std::optional<int64_t> heads,
                        int64_t rotated) {
  const Tensor wide = widened(by_head(x, "X", heads));
  const Dim half = (rotated > 0 ? rotated : wide.shape()[3]) / 2;
  const auto for_each_position = [&](const Tensor& cache) {
    const Tensor rows = positions ? standard("Gather", {cache, positions}) : cache;
    expect_rank(rows, "the cache at each position", 3, 3);
    return broadcast(cast_to(slice_along(rows, 2, 0, half), wide.dtype()),
                     {wide.shape()[0], wide.shape()[2], half});
  };
  const Tensor cosine = for_each_position(cosines);
  const Tensor sine = for_each_position(sines);
  const Tensor result =
      compute(wide.shape(), [&](const Index& b, const Index& h, const Index& t, const Index& d) {
        const Expr pair = is_interleaved ? d / 2 : d % half;
        const Expr is_first = is_interleaved ? d % 2 == 0 : d < half;
        const Dim distance = is_interleaved ? 1 : half;
        const Expr other = select(is_first, -wide(b, h, t, d + distance), wide(b, h, t, d - distance));
        const Expr turned = (wide(b, h, t, d) * cosine(b, t, pair)) + (other * sine(b, t, pair));
        return cast(select(d < 2 * half, turned, wide(b, h, t, d)), x.dtype());
      });
  return x.rank() == 3 ? heads_merged(result) : result;
}
const auto rotary_embedding_op = define("RotaryEmbedding", rotary_embedding,
                                        {"X",
                                         "cos_cache",
                                         "sin_cache",
                                         "position_ids",
                                         {"interleaved", false},
                                         "num_heads",
                                         {"rotary_embedding_dim", 0}});

}  // namespace
}  // namespace opsmith::ops::onnx
