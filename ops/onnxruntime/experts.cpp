// A mixture of experts: each token goes through the k perceptrons that its router scores highest.

#include "opsmith/dsl/order.h"
#include "opsmith/ops/onnxruntime/common.h"

namespace opsmith::ops::onnx {
namespace {

enum class ExpertActivation : uint8_t { relu, gelu, silu, identity, swiglu };

/// How the first layer holds SwiGLU's two halves.
enum SwigluFusion : uint8_t { in_two_layers, interleaved, end_to_end };

Tensor expert_activation(const Tensor& x, ExpertActivation activation) {
  switch (activation) {
    case ExpertActivation::relu: return vrelu(x);
    case ExpertActivation::gelu: return library("Gelu", {x}, {{"approximate", "tanh"}});
    case ExpertActivation::silu: return x * vsigmoid(x);
    default: return x;
  }
}

Tensor half_of(const Tensor& x, int which, int fusion) {
  const Dim size = x.shape()[2] / 2;
  return compute(replaced(x.shape(), 2, size), [&](const Index& t, const Index& e, const Index& j) {
    return x(t, e, fusion == interleaved ? (2 * j) + which : j + (size * which));
  });
}

Tensor mixture(const Tensor& x, const Tensor& router, const Tensor& w1, const Optional& b1, const Tensor& w2,
               const Optional& b2, const Optional& w3, const Optional& b3, int64_t k, bool normalises,
               ExpertActivation activation, float alpha, float beta, int fusion, std::optional<float> limit) {
  expect_rank(x, "input", 2, 3);
  expect_rank(router, "router_probs", 2, 2);
  expect_positive(k, "k");
  const Dim tokens = router.shape()[0];
  const Tensor rows = widened(reshape(x, {tokens, x.shape()[-1]}));
  const Tensors best =
      topk(library("Softmax", {widened(router)}), k, 1, SortDirection::descend, SortReturn::both);
  const Tensor shares = normalises ? best[0] / reduce_sum(best[0], 1, /*keepdims=*/true) : best[0];
  const auto layer = [](const Tensor& input, const Tensor& weights, const Tensor& experts,
                        const Optional& bias) {
    return standard("GroupedMatMul", {input, weights, experts, bias}, {{"transB", 1}});
  };

  Tensor hidden = layer(rows, w1, best[1], b1);
  const Optional third = w3 ? Optional(layer(rows, *w3, best[1], b3)) : std::nullopt;
  if (activation == ExpertActivation::swiglu) {
    if (third.has_value() != (fusion == in_two_layers) || fusion < 0 || fusion > end_to_end) {
      refuse("swiglu_fusion", std::to_string(fusion), "0 with a third layer, or else 1 or 2");
    }
    const float most = limit.value_or(INFINITY);
    const Tensor gate = vmins(third ? hidden : half_of(hidden, 0, fusion), most);
    hidden = gate * vsigmoid(alpha * gate) *
             (clip(third ? *third : half_of(hidden, 1, fusion), most, -most) + beta);
  } else {
    hidden = third ? expert_activation(hidden, activation) * *third : expert_activation(hidden, activation);
  }
  const Tensor answers =
      layer(reshape(hidden, {tokens * k, hidden.shape()[2]}), w2, reshape(best[1], {tokens * k, 1}), b2);
  const Tensor mixed =
      reduce_sum(reshape(answers, {tokens, k, x.shape()[-1]}) * reshape(shares, {tokens, k, 1}), 1);
  return cast_to(reshape(mixed, x.shape()), x.dtype());
}
const auto mixture_op = define_extension("MoE", mixture,
                                         {"input",
                                          "router_probs",
                                          "fc1_experts_weights",
                                          "fc1_experts_bias",
                                          "fc2_experts_weights",
                                          "fc2_experts_bias",
                                          "fc3_experts_weights",
                                          "fc3_experts_bias",
                                          {"k", 1},
                                          {"normalize_routing_weights", false},
                                          {"activation_type", "relu"},
                                          {"activation_alpha", 1},
                                          {"activation_beta", 0},
                                          {"swiglu_fusion", 0},
                                          "swiglu_limit"},
                                         {{"use_sparse_mixer", 0}, {"swiglu_limit_after_activation", 0}});

}  // namespace
}  // namespace opsmith::ops::onnx
