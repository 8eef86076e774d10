#pragma once

// Weights are [output channels, channels / group, window...]. Every form accumulates as `matmul` does.

#include "opsmith/dsl/windows.h"

namespace opsmith {

struct ConvOptions {
  Window window = {};
  int64_t group = 1;
  std::optional<Tensor> bias_tensor = std::nullopt;  // One per output channel, in the result's dtype.
  std::optional<DType> res_dtype = std::nullopt;     // By default, the inputs'.
};

/// Cross-correlation, for any number of spatial axes.
Tensor conv(const Tensor& data, const Tensor& weight, const ConvOptions& options = {}, Location caller = {});

/// `conv` with a group for each channel of `data`.
Tensor depthwise_conv2d(const Tensor& data, const Tensor& weight, const ConvOptions& options = {},
                        Location caller = {});

/// The gradients of a `conv` that had these options, which name no bias. `input_sizes` and `filter_sizes`
/// have their channels first. The first is also a transposed convolution.
Tensor conv_backprop_input(const Tensor& filters, const Tensor& out_backprop, const Shape& input_sizes,
                           const ConvOptions& options = {}, Location caller = {});
Tensor conv_backprop_filter(const Tensor& x, const Tensor& out_backprop, const Shape& filter_sizes,
                            const ConvOptions& options = {}, Location caller = {});

// The same under TBE's names, for two and three spatial axes.
Tensor conv3d(const Tensor& x, const Tensor& filter, const Shape& filter_size,
              const ConvOptions& options = {}, Location caller = {});
Tensor conv2d_backprop_input(const Tensor& filters, const Tensor& out_backprop, const Shape& filter_sizes,
                             const Shape& input_sizes, const ConvOptions& options = {}, Location caller = {});
Tensor conv2d_backprop_filter(const Tensor& x, const Tensor& out_backprop, const Shape& filter_sizes,
                              const ConvOptions& options = {}, Location caller = {});
Tensor conv3d_backprop_input(const Tensor& filters, const Tensor& out_backprop, const Shape& filter_sizes,
                             const Shape& input_sizes, const ConvOptions& options = {}, Location caller = {});
Tensor conv3d_backprop_filter(const Tensor& x, const Tensor& out_backprop, const Shape& filter_sizes,
                              const ConvOptions& options = {}, Location caller = {});

}  // namespace opsmith
