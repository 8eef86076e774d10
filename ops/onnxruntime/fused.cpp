// What onnxruntime's optimiser makes of several standard nodes. Each is written as those nodes again.

#include "opsmith/ops/onnxruntime/common.h"

namespace opsmith::ops::onnx {
namespace {

using Parameters = std::vector<float>;

Tensor activated(const Tensor& x, const std::string& name, const Attributes& attributes) {
  if (name.empty()) return x;
  const bool is_experimental = name == "ScaledTanh" || name == "ParametricSoftplus";
  return is_experimental ? extension(name, {x}, attributes) : standard(name, {x}, attributes);
}

Tensor fused_convolution(const Tensor& x, const Tensor& w, const Optional& bias, const Optional& addend,
                         const std::string& activation, const std::optional<Parameters>& given,
                         const std::string& auto_pad, const List& dilations, int64_t group,
                         const List& /*kernel_shape*/, const List& pads, const List& strides) {
  const Attributes window = with_lists({{"auto_pad", auto_pad}, {"group", group}},
                                       {{"dilations", dilations}, {"pads", pads}, {"strides", strides}});
  const Tensor total = plus_any(standard("Conv", {x, w, bias}, window), addend);
  const Parameters parameters = given.value_or(Parameters());
  if (activation == "Clip") {
    expect_count(parameters.size(), "activation_params", 2);
    return vmins(vmaxs(total, parameters[0]), parameters[1]);
  }
  Attributes attributes;
  if (!parameters.empty()) attributes.emplace("alpha", parameters[0]);
  if (parameters.size() > 1) attributes.emplace("beta", parameters[1]);
  return activated(total, activation, activation == "HardSwish" ? Attributes() : attributes);
}
const auto fused_convolution_op = define_extension("FusedConv", fused_convolution,
                                                   {"X",
                                                    "W",
                                                    "B",
                                                    "Z",
                                                    {"activation", ""},
                                                    "activation_params",
                                                    {"auto_pad", "NOTSET"},
                                                    "dilations",
                                                    {"group", 1},
                                                    "kernel_shape",
                                                    "pads",
                                                    "strides"});

Tensor fused_gemm(const Tensor& a, const Tensor& b, const Optional& c, float alpha, float beta,
                  int64_t trans_a, int64_t trans_b, const std::string& activation,
                  std::optional<float> own_alpha, std::optional<float> own_beta,
                  std::optional<float> own_gamma) {
  Attributes attributes;
  for (const auto& [name, value] :
       {std::pair("alpha", own_alpha), {"beta", own_beta}, {"gamma", own_gamma}}) {
    if (value) attributes.emplace(name, *value);
  }
  return activated(standard("Gemm", {a, b, c},
                            {{"alpha", alpha}, {"beta", beta}, {"transA", trans_a}, {"transB", trans_b}}),
                   activation, attributes);
}
const auto fused_gemm_op = define_extension("FusedGemm", fused_gemm,
                                            {"A",
                                             "B",
                                             "C",
                                             {"alpha", 1},
                                             {"beta", 1},
                                             {"transA", 0},
                                             {"transB", 0},
                                             {"activation", ""},
                                             "activation_alpha",
                                             "activation_beta",
                                             "activation_gamma"});

/// With `transBatch`, an operand's batch lies between its first axis and its last.
Tensor fused_product(const Tensor& a, const Tensor& b, float alpha, bool trans_a, bool trans_b, bool batch_a,
                     bool batch_b) {
  const auto operand = [](const Tensor& x, bool is_transposed, bool has_inner_batch) {
    const Tensor matrices = has_inner_batch ? move_axis(x, 0, -2) : x;
    return is_transposed && x.rank() > 1 ? move_axis(matrices, -1, -2) : matrices;
  };
  const Tensor product = standard("MatMul", {operand(a, trans_a, batch_a), operand(b, trans_b, batch_b)});
  return alpha == 1 ? product : product * alpha;
}
Registration define_fused_product(const std::string& name, Location caller = {}) {
  return define_extension(name, fused_product,
                          {"A",
                           "B",
                           {"alpha", 1},
                           {"transA", false},
                           {"transB", false},
                           {"transBatchA", false},
                           {"transBatchB", false}},
                          {}, caller);
}
const auto fused_product_op = define_fused_product("FusedMatMul");
const auto transposed_product_op = define_fused_product("TransposeMatMul");

Tensor channels_last_max_pool(const Tensor& x, const std::string& auto_pad, bool ceil_mode,
                              const List& dilations, const List& size, const List& pads,
                              const List& strides) {
  const Attributes window =
      with_lists({{"auto_pad", auto_pad}, {"ceil_mode", ceil_mode}},
                 {{"dilations", dilations}, {"kernel_shape", size}, {"pads", pads}, {"strides", strides}});
  return move_axis(standard("MaxPool", {move_axis(x, -1, 1)}, window), 1, -1);
}
const auto channels_last_max_pool_op = define_extension(
    "NhwcMaxPool", channels_last_max_pool,
    {"x", {"auto_pad", "NOTSET"}, {"ceil_mode", false}, "dilations", "kernel_shape", "pads", "strides"});

/// A table of embeddings, or the rows that have been taken from one.
struct Embeddings {
  Tensor table;
  Optional scale = std::nullopt;
  Optional zero = std::nullopt;

  Tensor widened_from(const Tensor& rows) const {
    return scale ? dequantised(rows, *scale, zero) : widened(rows);
  }
  Tensor at(const Tensor& ids) const { return widened_from(standard("Gather", {table, ids})); }
};

/// The normalised sum, each sequence's count of tokens, and the sum itself.
Tensors embedded(const Tensor& ids, const Optional& segment_ids, const Optional& position_ids,
                 const Embeddings& words, const Embeddings& positions,
                 const std::optional<Embeddings>& segments, const Tensor& gamma, const Tensor& beta,
                 const Optional& mask, float epsilon) {
  expect_rank(ids, "input_ids", 2, 2);
  if (segment_ids.has_value() != segments.has_value()) {
    refuse("segment_ids", "only one of those and their embeddings", "both or neither");
  }
  Tensor sum = words.at(ids) +
               (position_ids ? positions.at(*position_ids)
                             : positions.widened_from(slice_along(positions.table, 0, 0, ids.shape()[1])));
  if (segment_ids && segments) sum = sum + segments->at(*segment_ids);
  const Tensor counts = mask ? reduce_sum(cast_to(*mask == 1, i32), 1) : broadcast(0, {ids.shape()[0]}, i32);
  return {cast_to(standard("LayerNormalization", {sum, gamma, beta}, {{"epsilon", epsilon}}), gamma.dtype()),
          counts, cast_to(sum, gamma.dtype())};
}

Tensors embed_and_norm(const Tensor& ids, const Optional& segment_ids, const Tensor& words,
                       const Tensor& positions, const Optional& segments, const Tensor& gamma,
                       const Tensor& beta, const Optional& mask, const Optional& position_ids, float epsilon,
                       std::optional<int> /*mask_index_type*/) {
  return embedded(ids, segment_ids, position_ids, {words}, {positions},
                  segments ? std::optional(Embeddings{*segments}) : std::nullopt, gamma, beta, mask, epsilon);
}
const auto embed_and_norm_op = define_extension("EmbedLayerNormalization", embed_and_norm,
                                                {"input_ids",
                                                 "segment_ids",
                                                 "word_embedding",
                                                 "position_embedding",
                                                 "segment_embedding",
                                                 "gamma",
                                                 "beta",
                                                 "mask",
                                                 "position_ids",
                                                 {"epsilon", 1e-12f},
                                                 "mask_index_type"});

Tensors embed_bytes_and_norm(const Tensor& ids, const Optional& segment_ids, const Tensor& words,
                             const Tensor& positions, const Optional& segments, const Tensor& gamma,
                             const Tensor& beta, const Optional& mask, const Tensor& word_scale,
                             const Tensor& position_scale, const Optional& segment_scale,
                             const Tensor& gamma_scale, const Tensor& beta_scale, const Tensor& word_zero,
                             const Tensor& position_zero, const Optional& segment_zero,
                             const Tensor& gamma_zero, const Tensor& beta_zero, float epsilon) {
  return part(
      embedded(ids, segment_ids, std::nullopt, {words, word_scale, word_zero},
               {positions, position_scale, position_zero},
               segments ? std::optional(Embeddings{*segments, segment_scale, segment_zero}) : std::nullopt,
               dequantised(gamma, gamma_scale, gamma_zero), dequantised(beta, beta_scale, beta_zero), mask,
               epsilon),
      0, 2);
}
const auto embed_bytes_and_norm_op = define_extension("QEmbedLayerNormalization", embed_bytes_and_norm,
                                                      {"input_ids",
                                                       "segment_ids",
                                                       "word_embedding_quant",
                                                       "position_embedding_quant",
                                                       "segment_embedding",
                                                       "gamma_quant",
                                                       "beta_quant",
                                                       "mask",
                                                       "word_embedding_scale",
                                                       "position_embedding_scale",
                                                       "segment_embedding_scale",
                                                       "gamma_scale",
                                                       "beta_scale",
                                                       "word_embedding_zero_point",
                                                       "position_embedding_zero_point",
                                                       "segment_embedding_zero_point",
                                                       "gamma_zero_point",
                                                       "beta_zero_point",
                                                       {"epsilon", 1e-12f}});

}  // namespace
}  // namespace opsmith::ops::onnx
