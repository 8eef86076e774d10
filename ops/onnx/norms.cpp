// Norms and losses.

#include <cmath>

#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

Tensor as_wide(const Tensor& other, const Tensor& x) { return cast_to(other, widened(x).dtype()); }

Tensors batch_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                   const Tensor& variance, float epsilon, float momentum, bool is_training) {
  if (!is_training) {
    return {library("BatchNorm",
                    {x, as_wide(mean, x), as_wide(variance, x), as_wide(scale, x), as_wide(bias, x)},
                    {{"epsilon", epsilon}})};
  }
  const Tensors own =
      call_op("opsmith::BatchNormTraining", {x, as_wide(scale, x), as_wide(bias, x)}, {{"epsilon", epsilon}});
  const auto updated = [&](const Tensor& running, const Tensor& latest) {
    return cast_to((as_wide(running, x) * momentum) + (latest * (1 - momentum)), running.dtype());
  };
  return {own[0], updated(mean, own[1]), updated(variance, own[2]), cast_to(own[1], x.dtype()),
          cast_to(own[2], x.dtype())};
}
const auto batch_norm_op = define("BatchNormalization", batch_norm,
                                  {"X",
                                   "scale",
                                   "B",
                                   "input_mean",
                                   "input_var",
                                   {"epsilon", 1e-5f},
                                   {"momentum", 0.9f},
                                   {"training_mode", false}},
                                  14);

/// It trains if its statistics are asked for. Without `spatial`, each position is a channel of its own.
Tensors early_batch_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                         const Tensor& variance, float epsilon, float momentum, bool spatial,
                         bool /*is_test*/, int outputs) {
  expect_rank(x, "X", 2, INT32_MAX);
  const Tensor data = spatial ? x : reshape(x, {x.shape()[0], count_of(part(x.shape(), 1))});
  Tensors results =
      batch_norm(data, flat(scale), flat(bias), flat(mean), flat(variance), epsilon, momentum, outputs > 1);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = reshape(results[i], i == 0 ? x.shape() : mean.shape());
  }
  return results;
}
const auto early_batch_norm_op = define("BatchNormalization", early_batch_norm,
                                        {"X",
                                         "scale",
                                         "B",
                                         "mean",
                                         "var",
                                         {"epsilon", 1e-5f},
                                         {"momentum", 0.9f},
                                         {"spatial", true},
                                         {"is_test", false},
                                         {"num_outputs", 1}});

Tensor instance_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, float epsilon) {
  return library("InstanceNorm", {x, scale, bias}, {{"epsilon", epsilon}});
}
const auto instance_norm_op =
    define("InstanceNormalization", instance_norm, {"input", "scale", "B", {"epsilon", 1e-5f}});

/// Opset 18 has a weight for each group, and later ones for each channel.
Tensor group_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, float epsilon, int64_t groups,
                  int /*stash_type*/) {
  const auto by_channel = [&](const Tensor& weights) {
    if (weights.shape() != Shape{groups}) return weights;
    return flat(broadcast(reshape(weights, {groups, 1}), {groups, x.shape()[1] / groups}));
  };
  return library("GroupNorm", {x, by_channel(scale), by_channel(bias)},
                 {{"groups", groups}, {"epsilon", epsilon}});
}
const auto group_norm_op =
    define("GroupNormalization", group_norm,
           {"X", "scale", "bias", {"epsilon", 1e-5f}, "num_groups", {"stash_type", 1}});

Tensors layer_norm(const Tensor& x, const Tensor& scale, const Optional& bias, int axis, float epsilon,
                   int stash_type) {
  const Axes axes = axes_from(axis_in(x, axis), x);
  const Tensor wide = widened(x);
  const DType stash =
      stash_type == 0 ? wide.dtype() : dtype_from(stash_type);  // Some exporters leave it undefined.
  const Tensor mean = reduce_mean(wide, axes, /*keepdims=*/true);
  const Tensor centred = wide - mean;
  const Tensor factor = vrsqrt(reduce_mean(centred * centred, axes, /*keepdims=*/true) + epsilon);
  const Tensor scaled = centred * factor * broadcast(as_wide(scale, x), x.shape());
  return {cast_to(bias ? scaled + broadcast(as_wide(*bias, x), x.shape()) : scaled, x.dtype()),
          cast_to(mean, stash), cast_to(factor, stash)};
}
const auto layer_norm_op = define("LayerNormalization", layer_norm,
                                  {"X", "Scale", "B", {"axis", -1}, {"epsilon", 1e-5f}, {"stash_type", 1}});

Tensor rms_norm(const Tensor& x, const Tensor& scale, int axis, float epsilon, int /*stash_type*/) {
  return cast_to(library("RmsNorm", {widened(x), as_wide(scale, x)}, {{"axis", axis}, {"epsilon", epsilon}}),
                 scale.dtype());
}
const auto rms_norm_op =
    define("RMSNormalization", rms_norm, {"X", "scale", {"axis", -1}, {"epsilon", 1e-5f}, {"stash_type", 1}});

Tensor lp_norm(const Tensor& x, int axis, int p) {
  if (p != 1 && p != 2) refuse("p", std::to_string(p), "1 or 2");
  const Tensor wide = widened(x);
  const Tensor norm =
      p == 1 ? reduce_sum(vabs(wide), axis, true) : vsqrt(reduce_sum(wide * wide, axis, true));
  return cast_to(wide / vsel(norm == 0, INFINITY, norm), x.dtype());
}
const auto lp_norm_op = define("LpNormalization", lp_norm, {"input", {"axis", -1}, {"p", 2}});

Tensor mean_variance_norm(const Tensor& x, const Axes& given, float epsilon) {
  const Axes axes = given.empty() ? axes_from(0, x) : given;
  const Tensor centred = widened(x) - reduce_mean(widened(x), axes, /*keepdims=*/true);
  return cast_to(centred / (vsqrt(reduce_mean(centred * centred, axes, /*keepdims=*/true)) + epsilon),
                 x.dtype());
}
const auto mean_variance_norm_op =
    define("MeanVarianceNormalization", mean_variance_norm, {"X", {"axes", {0, 2, 3}}, {"epsilon", 1e-9f}});

Tensor local_response_norm(const Tensor& x, float alpha, float beta, float bias, int size) {
  expect_rank(x, "X", 2, INT32_MAX);
  expect_positive(size, "size");
  const Tensor wide = widened(x);
  const std::vector<Dim> none(x.rank());
  const Tensor squares = pad(wide * wide, replaced(none, 1, (size - 1) / 2), replaced(none, 1, size / 2));
  return compute(x.shape(), [&](const Indices& i) {
    const Axis k = reduce_axis(size);
    return cast(
        wide(i) *
            pow(bias + (alpha / static_cast<float>(size) * sum(squares(replaced(i, 1, i[1] + k)), k)), -beta),
        x.dtype());
  });
}
const auto lrn_op =
    define("LRN", local_response_norm, {"X", {"alpha", 1e-4f}, {"beta", 0.75f}, {"bias", 1}, "size"});

enum class LossReduction : uint8_t { none, sum, mean };

Tensor likelihood_loss(const Tensor& x, const Tensor& target, const Optional& class_weights,
                       std::optional<int64_t> ignored, LossReduction reduction) {
  expect_rank(x, "input", 2, INT32_MAX);
  expect_shape(target, "target", chain({x.shape()[0]}, part(x.shape(), 2)));
  const Tensor wide = widened(x);
  const Tensor given = cast_to(target, i64);
  const Tensor is_ignored = ignored ? given == *ignored : broadcast(false, target.shape());
  const Tensor labels = require(given, vor(is_ignored, vand(given >= 0, given < x.shape()[1])),
                                "got a label outside the classes, expected 0 up to their number");
  const Tensor weights = compute(target.shape(), [&](const Indices& i) {
    return select(is_ignored(i), 0, cast(class_weights ? (*class_weights)(labels(i)) : 1, wide.dtype()));
  });
  const Tensor losses = compute(target.shape(), [&](const Indices& i) {
    return select(is_ignored(i), 0, -wide(chain({i[0], labels(i)}, part(i, 1))) * weights(i));
  });
  if (reduction == LossReduction::none) return cast_to(losses, x.dtype());
  const Tensor total = reduce_sum(losses, axes_from(0, losses));
  return cast_to(reduction == LossReduction::sum ? total : total / reduce_sum(weights, axes_from(0, weights)),
                 x.dtype());
}
const auto likelihood_loss_op = define("NegativeLogLikelihoodLoss", likelihood_loss,
                                       {"input", "target", "weight", "ignore_index", {"reduction", "mean"}});

Tensors cross_entropy(const Tensor& scores, const Tensor& labels, const Optional& weights,
                      std::optional<int64_t> ignored, LossReduction reduction) {
  const Tensor logs = library("LogSoftmax", {widened(scores)}, {{"axis", 1}});
  return {cast_to(likelihood_loss(logs, labels, weights, ignored, reduction), scores.dtype()),
          cast_to(logs, scores.dtype())};
}
const auto cross_entropy_op = define("SoftmaxCrossEntropyLoss", cross_entropy,
                                     {"scores", "labels", "weights", "ignore_index", {"reduction", "mean"}});

}  // namespace
}  // namespace opsmith::ops::onnx
