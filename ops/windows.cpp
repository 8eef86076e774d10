// Convolution and pooling.

#include "opsmith/dsl/convolution.h"
#include "opsmith/dsl/pooling.h"
#include "opsmith/dsl/storage.h"
#include "opsmith/ops/common.h"

namespace opsmith::ops {
namespace {

using List = std::optional<std::vector<int64_t>>;

Window window_of(const List& strides, const List& dilations, const List& pads, PaddingMode padding,
                 bool ceil_mode = false) {
  const std::vector<int64_t> none;
  return {strides.value_or(none), dilations.value_or(none), pads.value_or(none), padding, ceil_mode};
}

Tensor convolve(const Tensor& x, const Tensor& filter, const std::optional<Tensor>& bias, const List& strides,
                const List& dilations, const List& pads, PaddingMode padding, int64_t groups) {
  return conv(x, filter, {window_of(strides, dilations, pads, padding), groups, bias});
}
const auto conv_op = register_op_compute(
    "Conv", convolve,
    {"x", "filter", "bias", "strides", "dilations", "pads", {"padding", "calculated"}, {"groups", 1}},
    builtin("Cross-correlation, for any number of spatial axes"));

Tensor depthwise(const Tensor& x, const Tensor& filter, const std::optional<Tensor>& bias,
                 const List& strides, const List& dilations, const List& pads, PaddingMode padding) {
  return depthwise_conv2d(x, filter, {window_of(strides, dilations, pads, padding), 1, bias});
}
const auto depthwise_op =
    register_op_compute("DepthwiseConv2D", depthwise,
                        {"x", "filter", "bias", "strides", "dilations", "pads", {"padding", "calculated"}},
                        builtin("Conv with a group for each channel"));

Tensor input_gradient(const Tensor& filter, const Tensor& out_backprop,
                      const std::vector<int64_t>& input_size, const List& strides, const List& dilations,
                      const List& pads, PaddingMode padding, int64_t groups) {
  Shape shape = input_size;
  if (!shape.empty() && shape[0] == -1) shape[0] = out_backprop.shape()[0];
  return conv_backprop_input(filter, out_backprop, shape,
                             {window_of(strides, dilations, pads, padding), groups});
}
const auto input_gradient_op = register_op_compute(
    "ConvBackpropInput", input_gradient,
    {"filter",
     "out_backprop",
     "input_size",
     "strides",
     "dilations",
     "pads",
     {"padding", "calculated"},
     {"groups", 1}},
    builtin("The gradient of Conv for x; `input_size` has its channels first, and its batch may be -1"));

Tensor filter_gradient(const Tensor& x, const Tensor& out_backprop, const std::vector<int64_t>& filter_size,
                       const List& strides, const List& dilations, const List& pads, PaddingMode padding,
                       int64_t groups) {
  const Tensor gradient = conv_backprop_filter(x, out_backprop, filter_size,
                                               {window_of(strides, dilations, pads, padding), groups});
  return x.format() == Format::NC1HWC0 ? with_format(gradient, Format::FRACTAL_Z) : gradient;
}
const auto filter_gradient_op = register_op_compute("ConvBackpropFilter", filter_gradient,
                                                    {"x",
                                                     "out_backprop",
                                                     "filter_size",
                                                     "strides",
                                                     "dilations",
                                                     "pads",
                                                     {"padding", "calculated"},
                                                     {"groups", 1}},
                                                    builtin("The gradient of Conv for the filter"));

Tensor largest(const Tensor& x, const std::vector<int64_t>& ksize, const List& strides, const List& dilations,
               const List& pads, PaddingMode padding, bool ceil_mode) {
  return max_pool(x, ksize, window_of(strides, dilations, pads, padding, ceil_mode));
}
const auto max_pool_op = register_op_compute(
    "MaxPool", largest,
    {"x", "ksize", "strides", "dilations", "pads", {"padding", "calculated"}, {"ceil_mode", false}},
    builtin("The largest in each window"));

Tensor average(const Tensor& x, const std::vector<int64_t>& ksize, const List& strides, const List& dilations,
               const List& pads, PaddingMode padding, bool ceil_mode, bool count_include_pad) {
  return average_pool(x, ksize, window_of(strides, dilations, pads, padding, ceil_mode), count_include_pad);
}
const auto avg_pool_op = register_op_compute("AvgPool", average,
                                             {"x",
                                              "ksize",
                                              "strides",
                                              "dilations",
                                              "pads",
                                              {"padding", "calculated"},
                                              {"ceil_mode", false},
                                              {"count_include_pad", false}},
                                             builtin("The mean of each window"));

Axes spatial_axes(const Tensor& x) { return channel_axis(x) == 1 ? axes_from(2, x) : Axes{1, 2}; }

std::vector<Tensor> largest_with_places(const Tensor& x, const std::vector<int64_t>& ksize,
                                        const List& strides, const List& dilations, const List& pads,
                                        PaddingMode padding, bool ceil_mode) {
  const Window window = window_of(strides, dilations, pads, padding);
  return reduce_window(x, PoolingMode::max, spatial_axes(x), ksize, window.strides, window.dilations, padding,
                       window.pads, ceil_mode ? RoundingMode::ceil : RoundingMode::floor,
                       /*return_indices=*/true);
}
const auto max_pool_with_argmax_op = register_op_compute(
    "MaxPoolWithArgmax", largest_with_places,
    {"x", "ksize", "strides", "dilations", "pads", {"padding", "calculated"}, {"ceil_mode", false}},
    builtin("MaxPool, and the place of each first maximum within its channel"));

[[maybe_unused]] const Registration global_ops[] = {
    register_unary(
        "GlobalMaxPool", [](const Tensor& x) { return reduce_max(x, spatial_axes(x), true); },
        "The largest in each channel"),
    register_unary(
        "GlobalAvgPool", [](const Tensor& x) { return reduce_mean(x, spatial_axes(x), true); },
        "The mean of each channel"),
};

}  // namespace
}  // namespace opsmith::ops
