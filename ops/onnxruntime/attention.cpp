#include <cmath>

#include "opsmith/dsl/scatter.h"
#include "opsmith/ops/onnx/heads.h"
#include "opsmith/ops/onnxruntime/common.h"

namespace opsmith::ops::onnx {
namespace {

/// onnxruntime takes a scale of 0 for none.
std::optional<float> given(float scale) { return scale != 0 ? std::optional(scale) : std::nullopt; }

/// The rows of a table of angles for `positions`, which are [batch, positions].
Tensor rows_at(const Tensor& table, const Tensor& positions, const Dim& pairs) {
  expect_rank(table, "a table of angles", 2, 2);
  if (min(pairs - 1, table.shape()[1]) == table.shape()[1]) {
    refuse("a table of angles", to_string(table), "a column for each pair");
  }
  return compute(chain(positions.shape(), {pairs}),
                 [&](const Index& b, const Index& t, const Index& i) { return table(positions(b, t), i); });
}

Tensor within_table(const Tensor& positions, const Tensor& table) {
  return require(positions, vand(positions >= 0, positions < table.shape()[0]),
                 "got a position outside `cos_cache`, expected one below " + to_string(table.shape()[0]));
}

/// One position is that of the first token.
Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const Tensor& cosines, const Tensor& sines,
                        bool is_interleaved, int64_t heads, int64_t turned, float /*scale*/) {
  expect_rank(x, "input", 3, 4);
  expect_rank(cosines, "cos_cache", 2, 2);
  const Dim pairs = turned > 0 ? turned / 2 : cosines.shape()[1];
  const Tensor own =
      by_head(x, "input", heads > 0 || x.rank() == 4 ? heads : as_constant(x.shape()[2] / max(2 * pairs, 1)));
  const Shape tokens = {own.shape()[0], own.shape()[2]};
  const Tensor wide = cast_to(positions, i64);
  const Tensor places = within_table(
      wide.rank() < 2 ? compute(tokens, [&](const Index&, const Index& t) { return scalar(wide) + t; })
                      : broadcast(wide, tokens),
      cosines);
  const Tensor result =
      rotated(own, rows_at(cosines, places, pairs), rows_at(sines, places, pairs), is_interleaved);
  return x.rank() == 3 ? heads_merged(result) : result;
}
const auto rotary_embedding_op = define_extension("RotaryEmbedding", rotary_embedding,
                                                  {"input",
                                                   "position_ids",
                                                   "cos_cache",
                                                   "sin_cache",
                                                   {"interleaved", false},
                                                   {"num_heads", 0},
                                                   {"rotary_embedding_dim", 0},
                                                   {"scale", 1}},
                                                  {{"is_packed_batching", 0}});

/// Whether a mask shows a key to a query. It holds a length for each sequence, perhaps with a start for each
/// after those, or else a flag for each key.
Expr is_shown(const Tensor& mask, const Shape& scores, const Indices& i) {
  expect_rank(mask, "the mask", 1, 3);
  if (mask.rank() == 3) return broadcast(mask, {scores[0], scores[2], scores[3]})(i[0], i[2], i[3]) > 0;
  if (mask.rank() == 2) return broadcast(mask, {scores[0], scores[3]})(i[0], i[3]) > 0;
  const Dim& count = mask.shape()[0];
  if (count.is_constant() && scores[0].is_constant() && count != scores[0] && count != 2 * scores[0]) {
    refuse("the mask", to_string(mask), "one or two numbers for each sequence");
  }
  return i[3] < mask(i[0]) && (Expr(count) != 2 * scores[0] || i[3] >= mask(scores[0] + i[0]));
}

struct Masking {
  Optional mask;
  float hidden_score;
  Optional bias;
  bool is_causal;
};

/// The queries are those of the last positions.
Tensor attended(const Tensor& queries, const Tensor& keys, const Tensor& values, float scale,
                const Masking& masking, ImplMode impl_mode) {
  const Tensor scores = plus_any(scores_of(queries, keys, given(scale)), masking.bias);
  const Shape& shape = scores.shape();
  const Tensor masked = compute(shape, [&](const Indices& i) {
    const Expr score = masking.mask ? scores(i) + select(is_shown(*masking.mask, shape, i),
                                                         constant(0, scores.dtype()), masking.hidden_score)
                                    : scores(i);
    return select(masking.is_causal && i[3] > i[2] + max(shape[3] - shape[2], 0), -INFINITY, score);
  });
  return heads_merged(cast_to(mixed_by(weights_of(masked, impl_mode), values), queries.dtype()));
}

/// The queries, the keys and the values are `parts`. With a past, those two together are its second result.
Tensors attended_with_past(Tensors parts, int64_t heads, const Optional& past, float scale,
                           const Masking& masking, ImplMode impl_mode) {
  for (Tensor& each : parts) each = by_head(each, "input", heads);
  for (int i = 0; past && i < 2; ++i) {
    expect_rank(*past, "past", 5, 5);
    parts[i + 1] =
        concat({reshape(slice_along(*past, 0, i, i + 1), part(past->shape(), 1)), parts[i + 1]}, 2);
  }
  const Tensor result = attended(parts[0], parts[1], parts[2], scale, masking, impl_mode);
  if (parts[1].shape()[3] != parts[2].shape()[3]) return {result};
  const Shape half = chain({1}, parts[1].shape());
  return {result, concat({reshape(parts[1], half), reshape(parts[2], half)}, 0)};
}

/// Piece `i` of a parameter's columns, unless it has only one for them all.
Optional columns_of(const Optional& parameter, const Shape& widths, size_t i) {
  return parameter && count_of(parameter->shape()) != 1 ? split(*parameter, -1, widths)[i] : parameter;
}

Tensors projected_attention(const Tensor& x, const Tensor& weights, const Optional& bias,
                            const Optional& mask, const Optional& past, const Optional& score_bias,
                            int64_t heads, const List& sizes, bool is_causal, float hidden_score, float scale,
                            ImplMode impl_mode) {
  expect_rank(weights, "weights", 2, 2);
  const Shape widths = sizes ? Shape(*sizes) : Shape(std::vector(3, weights.shape()[1] / 3));
  expect_count(widths.size(), "qkv_hidden_sizes", 3);
  Tensors parts = split(weights, 1, widths);
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] = plus_any(standard("MatMul", {x, parts[i]}), columns_of(bias, widths, i));
  }
  return attended_with_past(parts, heads, past, scale, {mask, hidden_score, score_bias, is_causal},
                            impl_mode);
}
const auto projected_attention_op =
    define_extension("Attention", projected_attention,
                     {"input",
                      "weights",
                      "bias",
                      "mask_index",
                      "past",
                      "attention_bias",
                      "num_heads",
                      "qkv_hidden_sizes",
                      {"unidirectional", false},
                      {"mask_filter_value", -10000},
                      {"scale", 0}},
                     {{"past_present_share_buffer", 0}, {"do_rotary", 0}, {"rotary_embedding_dim", 0}});

Tensors quantised_attention(const Tensor& x, const Tensor& weights, const Tensor& bias, const Tensor& x_scale,
                            const Tensor& weight_scale, const Optional& mask, const Optional& x_zero,
                            const Optional& weight_zero, const Optional& past, int64_t heads, bool is_causal,
                            float hidden_score, float scale, ImplMode impl_mode) {
  expect_rank(weights, "weight", 2, 2);
  const Shape widths = std::vector(3, weights.shape()[1] / 3);
  Tensors parts = split(weights, 1, widths);
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] =
        extension("MatMulIntegerToFloat", {x, parts[i], x_scale, columns_of(weight_scale, widths, i), x_zero,
                                           columns_of(weight_zero, widths, i), columns_of(bias, widths, i)});
  }
  return attended_with_past(parts, heads, past, scale, {mask, hidden_score, std::nullopt, is_causal},
                            impl_mode);
}
const auto quantised_attention_op = define_extension("QAttention", quantised_attention,
                                                     {"input",
                                                      "weight",
                                                      "bias",
                                                      "input_scale",
                                                      "weight_scale",
                                                      "mask_index",
                                                      "input_zero_point",
                                                      "weight_zero_point",
                                                      "past",
                                                      "num_heads",
                                                      {"unidirectional", false},
                                                      {"mask_filter_value", -10000},
                                                      {"scale", 0}},
                                                     {{"past_present_share_buffer", 0}, {"do_rotary", 0}});

/// Keys and values that come as heads have their bias already.
Tensors multi_head_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Optional& bias,
                             const Optional& mask, const Optional& score_bias, const Optional& past_keys,
                             const Optional& past_values, int64_t heads, bool is_causal, float hidden_score,
                             float scale, ImplMode impl_mode) {
  expect_rank(q, "query", 3, 3);
  const auto own = [&](const Tensor& x, const std::string& name, const Dim& first, const Optional& past) {
    const bool is_biased = bias && x.rank() == 3;
    const Tensor latest =
        by_head(is_biased ? plus_any(x, slice_along(*bias, 0, first, first + x.shape()[2])) : x, name, heads);
    return past ? concat({*past, latest}, 2) : latest;
  };
  const Tensor keys = own(k, "key", q.shape()[2], past_keys);
  const Tensor values = own(v, "value", 2 * q.shape()[2], past_values);
  return {attended(own(q, "query", 0, {}), keys, values, scale, {mask, hidden_score, score_bias, is_causal},
                   impl_mode),
          keys, values};
}
const auto multi_head_attention_op = define_extension("MultiHeadAttention", multi_head_attention,
                                                      {"query",
                                                       "key",
                                                       "value",
                                                       "bias",
                                                       "key_padding_mask",
                                                       "attention_bias",
                                                       "past_key",
                                                       "past_value",
                                                       "num_heads",
                                                       {"unidirectional", false},
                                                       {"mask_filter_value", -10000},
                                                       {"scale", 0}});

/// `past`, made `length` long, with `latest` from each sequence's own start on. Positions go first, where a
/// scatter needs them and a cache that grows in place has them.
Tensor written_to(const Optional& past, const Tensor& latest, const Tensor& starts, const Dim& length) {
  const Shape& s = latest.shape();
  const Tensor earlier =
      past ? pad(transpose(*past, {2, 0, 1, 3}), {0, 0, 0, 0}, {length - past->shape()[2], 0, 0, 0})
           : broadcast(0, {length, s[0], s[1], s[3]}, latest.dtype());
  const Tensor places = compute({s[0], s[2], 2}, [&](const Index& b, const Index& t, const Index& i) {
    return select(i == 0, starts(b) + t, b);
  });
  return transpose(
      scatter_nd(earlier, places, transpose(latest, {0, 2, 1, 3}), ScatterOp::update, 0, /*is_ref=*/false),
      {1, 2, 0, 3});
}

/// By onnxruntime's definition, a first prompt reads only the first of them, and counts on from that.
Tensor given_positions(const Tensor& positions, const Shape& tokens, const Dim& total) {
  const Tensor all = broadcast(cast_to(positions, i64), tokens);
  return compute(tokens, [&](const Index& b, const Index& t) {
    return select(Expr(total) == tokens[1], all(0, 0) + t, all(b, t));
  });
}

/// `lasts` has each sequence's last position. One that is shorter than the queries is a prompt, padded on the
/// right.
Tensors grouped_attention(const Tensor& q, const Optional& k, const Optional& v, const Optional& past_keys,
                          const Optional& past_values, const Tensor& lasts, const Tensor& total_length,
                          const Optional& cosines, const Optional& sines, const Optional& positions,
                          const Optional& score_bias, int64_t heads, int64_t kv_heads, float scale,
                          float softcap, int64_t window, bool rotates, bool is_interleaved, int smoothing,
                          ImplMode impl_mode) {
  if (smoothing > 0) refuse("smooth_softmax", "1", "0");
  expect_rank(q, "query", 3, 3);
  expect_positive(kv_heads, "kv_num_heads");
  Tensors parts = k && v ? Tensors{by_head(q, "query", heads), by_head(*k, "key", kv_heads),
                                   by_head(*v, "value", kv_heads)}
                         : split(by_head(q, "query", heads + (2 * kv_heads)), 1, {heads, kv_heads, kv_heads});
  const Shape tokens = part(q.shape(), 0, 2);
  const Dim total = size_from(elements_of(total_length).at(0));
  if (past_keys) expect_rank(*past_keys, "past_key", 4, 4);
  const Dim held = past_keys ? past_keys->shape()[2] : 0;

  const Tensor last = reshape(cast_to(lasts, i64), {tokens[0]});
  const Tensor unchecked = vmaxs(last + (1 - tokens[1]), 0);
  if (rotates && (!cosines || !sines)) refuse("do_rotary", "no `cos_cache` and `sin_cache`", "both");
  const Dim room = rotates && cosines && !positions ? min(total, cosines->shape()[0]) : total;
  const Tensor fits =
      each(unchecked, [&](const Expr& start) { return start <= held && start + tokens[1] <= room; });
  const Tensor starts =
      require(unchecked, vand(fits, last >= 0),
              "got a length in `seqlens_k` that does not fit, expected the cache to hold every earlier "
              "position, and `total_sequence_length` and any `cos_cache` to cover the new ones");
  if (rotates && cosines && sines) {
    const Tensor places =
        positions ? within_table(given_positions(*positions, tokens, total), *cosines)
                  : compute(tokens, [&](const Index& b, const Index& t) { return starts(b) + t; });
    const Dim pairs = cosines->shape()[-1];
    const Tensor cosine = rows_at(*cosines, places, pairs);
    const Tensor sine = rows_at(*sines, places, pairs);
    for (const int i : {0, 1}) parts[i] = rotated(parts[i], cosine, sine, is_interleaved);
  }
  const Tensor keys = written_to(past_keys, parts[1], starts, max(held, total));
  const Tensor values = written_to(past_values, parts[2], starts, max(held, total));

  const Tensor products = scores_of(parts[0], slice_along(keys, 2, 0, total), given(scale));
  const Tensor scores = plus_any(soft_capped(products, softcap), score_bias);
  const Tensor masked = set_value(
      scores,
      [&](const Indices& i) {
        const Expr own = min(starts(i[0]) + i[2], last(i[0]));
        return window >= 0 ? i[3] > own || i[3] <= own - window : i[3] > own;
      },
      -INFINITY);
  const Tensor result = mixed_by(weights_of(masked, impl_mode), slice_along(values, 2, 0, total));
  return {heads_merged(cast_to(result, q.dtype())), keys, values};
}
const auto grouped_attention_op = define_extension("GroupQueryAttention", grouped_attention,
                                                   {"query",
                                                    "key",
                                                    "value",
                                                    "past_key",
                                                    "past_value",
                                                    "seqlens_k",
                                                    "total_sequence_length",
                                                    "cos_cache",
                                                    "sin_cache",
                                                    "position_ids",
                                                    "attention_bias",
                                                    "num_heads",
                                                    "kv_num_heads",
                                                    {"scale", 0},
                                                    {"softcap", 0},
                                                    {"local_window_size", -1},
                                                    {"do_rotary", false},
                                                    {"rotary_interleaved", false},
                                                    {"smooth_softmax", -1}},
                                                   {{"causal", 1},
                                                    {"sliding_window_cache", 0},
                                                    {"qk_output", 0},
                                                    {"qk_norm_epsilon", 1e-6f},
                                                    {"kv_cache_bit_width", 0},
                                                    {"k_quant_type", "NONE"},
                                                    {"v_quant_type", "NONE"}});

}  // namespace
}  // namespace opsmith::ops::onnx
