#include "opsmith/ops/common.h"

namespace opsmith::ops {
namespace {

using Weights = std::optional<Tensor>;

/// Centring first keeps the variance from cancelling when the mean is large.
Tensor standardised(const Tensor& wide, const Axes& axes, double epsilon) {
  const Tensor centred = wide - reduce_mean(wide, axes, /*keepdims=*/true);
  return centred * vrsqrt(reduce_mean(centred * centred, axes, /*keepdims=*/true) + epsilon);
}

/// Scales, shifts and rounds. The weights run along `axis`, or without one, broadcast.
Tensor weighted(Tensor result, const Tensor& x, const Weights& gamma, const Weights& beta,
                std::optional<int> axis = std::nullopt) {
  const auto like_x = [&](const Tensor& weights, const char* name) {
    const Tensor wide = widened_like(weights, name, x);
    return axis ? along_axis(wide, name, x, *axis) : broadcast(wide, x.shape());
  };
  if (gamma) result = result * like_x(*gamma, "gamma");
  if (beta) result = result + like_x(*beta, "beta");
  return cast_to(result, x.dtype());
}

Axes axes_except(const Tensor& x, std::initializer_list<int> kept) {
  Axes axes = axes_from(0, x);
  for (const int axis : kept) std::erase(axes, axis);
  return axes;
}

Tensor layer_norm(const Tensor& x, const Weights& gamma, const Weights& beta, int axis, double epsilon) {
  return weighted(standardised(widened(x), axes_from(shape_util::axis_check(x.rank(), axis), x), epsilon), x,
                  gamma, beta);
}
const auto layer_norm_op = register_op_compute(
    "LayerNorm", layer_norm, {"x", "gamma", "beta", {"axis", -1}, {"epsilon", 1e-5}},
    builtin("(x - mean) / sqrt(variance + epsilon) * gamma + beta, over the axes from `axis` on"));

Tensor rms_norm(const Tensor& x, const Weights& gamma, int axis, double epsilon) {
  const Tensor wide = widened(x);
  const Axes axes = axes_from(shape_util::axis_check(x.rank(), axis), x);
  return weighted(wide * vrsqrt(reduce_mean(wide * wide, axes, /*keepdims=*/true) + epsilon), x, gamma, {});
}
const auto rms_norm_op =
    register_op_compute("RmsNorm", rms_norm, {"x", "gamma", {"axis", -1}, {"epsilon", 1e-6}},
                        builtin("x / sqrt(mean(x * x) + epsilon) * gamma, over the axes from `axis` on"));

Tensor l2_normalize(const Tensor& x, const Axes& axes, double epsilon) {
  const Tensor wide = widened(x);
  return cast_to(wide * vrsqrt(vmaxs(reduce_sum(wide * wide, axes, /*keepdims=*/true), epsilon)), x.dtype());
}
const auto l2_normalize_op =
    register_op_compute("L2Normalize", l2_normalize, {"x", {"axes", -1}, {"epsilon", 1e-12}},
                        builtin("x / sqrt(max(sum(x * x), epsilon)) over `axes`"));

Tensor instance_norm(const Tensor& x, const Weights& gamma, const Weights& beta, double epsilon) {
  const int channels = channel_axis(x);
  return weighted(standardised(widened(x), axes_except(x, {0, channels}), epsilon), x, gamma, beta, channels);
}
const auto instance_norm_op =
    register_op_compute("InstanceNorm", instance_norm, {"x", "gamma", "beta", {"epsilon", 1e-5}},
                        builtin("Standardises each channel of each sample"));

Tensor group_norm(const Tensor& x, const Weights& gamma, const Weights& beta, int64_t groups,
                  double epsilon) {
  const int channels = channel_axis(x);
  if (groups < 1 || x.shape()[channels].constant().value_or(0) % groups != 0) {
    throw Error("attribute `groups`: got " + std::to_string(groups) +
                ", expected a divisor of the channels of " + to_string(x));
  }
  Shape shape = x.shape();
  shape[channels] = shape[channels] / groups;
  shape.insert(shape.begin() + channels, groups);
  const Tensor grouped = reshape(widened(x), shape);
  return weighted(reshape(standardised(grouped, axes_except(grouped, {0, channels}), epsilon), x.shape()), x,
                  gamma, beta, channels);
}
const auto group_norm_op =
    register_op_compute("GroupNorm", group_norm, {"x", "gamma", "beta", "groups", {"epsilon", 1e-5}},
                        builtin("Standardises each group of channels of each sample"));

Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Weights& gamma,
                  const Weights& beta, double epsilon) {
  const int channels = channel_axis(x);
  const Tensor centred = widened(x) - along_axis(widened_like(mean, "mean", x), "mean", x, channels);
  const Tensor scale = vrsqrt(widened_like(variance, "variance", x) + epsilon);
  return weighted(centred * along_axis(scale, "variance", x, channels), x, gamma, beta, channels);
}
const auto batch_norm_op = register_op_compute("BatchNorm", batch_norm,
                                               {"x", "mean", "variance", "gamma", "beta", {"epsilon", 1e-5}},
                                               builtin("Standardises each channel by the given statistics"));

std::vector<Tensor> batch_norm_training(const Tensor& x, const Weights& gamma, const Weights& beta,
                                        double epsilon) {
  const int channels = channel_axis(x);
  const Axes axes = axes_except(x, {channels});
  const Tensor mean = reduce_mean(widened(x), axes);
  const Tensor centred = widened(x) - along_axis(mean, "mean", x, channels);
  const Tensor variance = reduce_mean(centred * centred, axes);
  return {batch_norm(x, mean, variance, gamma, beta, epsilon), mean, variance};
}
const auto batch_norm_training_op =
    register_op_compute("BatchNormTraining", batch_norm_training, {"x", "gamma", "beta", {"epsilon", 1e-5}},
                        builtin("Standardises each channel by its own statistics; also gives its mean and "
                                "variance, in at least f32"));

}  // namespace
}  // namespace opsmith::ops
