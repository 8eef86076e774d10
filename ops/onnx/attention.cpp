#include <cmath>

#include "opsmith/ops/onnx/heads.h"

namespace opsmith::ops::onnx {
namespace {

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
                  std::optional<int64_t> softmax_precision, int64_t left_window, int64_t right_window,
                  ImplMode impl_mode) {
  if (past_keys.has_value() != past_values.has_value()) {
    refuse("past_key", "only one of it and `past_value`", "both or neither");
  }
  if (std::min(left_window, right_window) < -1) {
    refuse("the window", std::to_string(std::min(left_window, right_window)),
           "sizes from 0 up, or -1 for none");
  }
  const Tensor queries = by_head(q, "Q", q_heads);
  const Tensor keys =
      past_keys ? concat({*past_keys, by_head(k, "K", kv_heads)}, 2) : by_head(k, "K", kv_heads);
  const Tensor values =
      past_values ? concat({*past_values, by_head(v, "V", kv_heads)}, 2) : by_head(v, "V", kv_heads);
  if (key_counts) expect_shape(*key_counts, "nonpad_kv_seqlen", {queries.shape()[0]});
  const Tensor scores = scores_of(queries, keys, scale);
  const DType wide = scores.dtype();
  const Tensor capped = soft_capped(scores, softcap);
  const auto is_hidden = [&](const Indices& i) {
    // The queries follow the past, or else are the last of the keys in use.
    const Expr own = past_keys    ? i[2] + past_keys->shape()[2]
                     : key_counts ? i[2] + ((*key_counts)(i[0]) - queries.shape()[2])
                                  : i[2];
    Expr hidden = is_causal && i[3] > own;
    if (left_window >= 0) hidden = hidden || own - i[3] > left_window;
    if (right_window >= 0) hidden = hidden || i[3] - own > right_window;
    return key_counts ? hidden || i[3] >= (*key_counts)(i[0]) : hidden;
  };
  const Tensor masked = set_value(mask ? capped + as_bias(*mask, capped) : capped, is_hidden, -INFINITY);
  const bool is_in_f64 = softmax_precision && dtype_from(*softmax_precision) == f64;
  const Tensor weights = cast_to(weights_of(cast_to(masked, is_in_f64 ? f64 : wide), impl_mode), wide);
  const Tensor result = cast_to(mixed_by(weights, values), q.dtype());

  const Tensors stages = {scores, capped, masked, weights};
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
                                  "softmax_precision",
                                  {"left_window_size", -1},
                                  {"right_window_size", -1}});

// FlexAttention is these two, with its graphs and a softmax between them.
Tensor flex_scores(const Tensor& q, const Tensor& k, std::optional<float> scale,
                   std::optional<int64_t> softmax_precision) {
  expect_rank(q, "Q", 4, 4);
  expect_rank(k, "K", 4, 4);
  const Tensor scores = scores_of(q, k, scale);
  return softmax_precision ? cast_to(scores, dtype_from(*softmax_precision)) : scores;
}
const auto flex_scores_op =
    define_step("AttentionScores", flex_scores, {"Q", "K", "scale", "softmax_precision"},
                "The scaled products of each query with the keys");

Tensor flex_mix(const Tensor& weights, const Tensor& v) {
  expect_rank(v, "V", 4, 4);
  return cast_to(mixed_by(widened(weights), v), v.dtype());
}
const auto flex_mix_op =
    define_step("AttentionMix", flex_mix, {"weights", "V"}, "The values, mixed by each query's weights");

Tensor rotary_embedding(const Tensor& x, const Tensor& cosines, const Tensor& sines,
                        const Optional& positions, bool is_interleaved, std::optional<int64_t> heads,
                        int64_t turned) {
  const Tensor own = by_head(x, "X", heads);
  const auto for_each_position = [&](const Tensor& cache) {
    const Tensor rows = positions ? standard("Gather", {cache, positions}) : cache;
    expect_rank(rows, "the cache at each position", 3, 3);
    return slice_along(rows, 2, 0, (turned > 0 ? turned : own.shape()[3]) / 2);
  };
  const Tensor result = rotated(own, for_each_position(cosines), for_each_position(sines), is_interleaved);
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
