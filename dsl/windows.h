#pragma once

// Convolution and pooling, for any number of spatial axes. Data is [batch, channels, spatial...].

#include "opsmith/dsl/tensor.h"

namespace opsmith {

enum class PaddingMode : uint8_t {
  calculated,  // As `pads` says.
  valid,       // None.
  same,        // Enough for ceil(size / stride) results, with the odd element at the end.
};

/// How a window moves. Each list is empty, or has an entry per spatial axis; `pads` has a pair for each,
/// as in {top, bottom, left, right}.
struct Window {
  std::vector<int64_t> strides = {};
  std::vector<int64_t> dilations = {};
  std::vector<int64_t> pads = {};
  PaddingMode padding_mode = PaddingMode::calculated;
  /// Keeps a last window that hangs over the end, unless it would start in the padding.
  bool ceil_mode = false;
};

struct ConvOptions {
  Window window = {};
  int64_t group = 1;
  std::optional<Tensor> bias_tensor = std::nullopt;  // One per output channel, in the result's dtype.
  std::optional<DType> res_dtype = std::nullopt;     // By default, the inputs'.
};

/// Cross-correlation with `weight`, which is [output channels, channels / group, window...].
/// It accumulates as `matmul` does.
Tensor conv(const Tensor& data, const Tensor& weight, const ConvOptions& options = {}, Location caller = {});

/// Padding never wins.
Tensor max_pool(const Tensor& x, const Shape& size, const Window& window = {}, Location caller = {});
/// It divides by the number of real elements in each window, or with `counts_padding`, of those and the pads.
Tensor average_pool(const Tensor& x, const Shape& size, const Window& window = {},
                    bool counts_padding = false, Location caller = {});

}  // namespace opsmith
