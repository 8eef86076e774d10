#pragma once

// Padding never wins a maximum. A window that holds no element gives the lowest value, or NaN as its average.

#include "opsmith/dsl/reduce.h"
#include "opsmith/dsl/windows.h"

namespace opsmith {

Tensor max_pool(const Tensor& x, const Shape& size, const Window& window = {}, Location caller = {});

/// It divides by the number of real elements in each window, or with `counts_padding`, of those and the pads.
Tensor average_pool(const Tensor& x, const Shape& size, const Window& window = {},
                    bool counts_padding = false, Location caller = {});

/// The last two are global: their window is all of each axis, and their other arguments are not used.
enum class PoolingMode : uint8_t { max, avg, gmp, gap };

/// `data_mode` 1 is TensorFlow's way, which uses `padding_mode`. 0 is Caffe's, which uses `pad` and
/// `ceil_mode`, where 0 is ceil; its average counts the pads, and it drops a last window that starts in the
/// padding only if the top or left pad is not 0.
Tensor pooling2d(const Tensor& x, const Shape& window, const std::vector<int64_t>& stride,
                 PoolingMode pooling_mode, PaddingMode padding_mode = PaddingMode::same,
                 const std::vector<int64_t>& pad = {}, const std::vector<int64_t>& dilation = {},
                 int data_mode = 1, int ceil_mode = 0, Location caller = {});

/// Here `ceil_mode` 0 is floor, and no last window is dropped.
Tensor pooling3d(const Tensor& x, const Shape& window, const std::vector<int64_t>& stride,
                 PaddingMode padding_mode = PaddingMode::same, const std::vector<int64_t>& pads = {},
                 PoolingMode pooling_mode = PoolingMode::max, const std::vector<int64_t>& dilation = {},
                 int ceil_mode = 0, Location caller = {});

enum class RoundingMode : uint8_t { floor, ceil };

/// Pools along any axes. With `return_indices`, a second result has the place of each first maximum among
/// those axes, as an i64 such as `h * width + w`, or -1 for a window that holds no element.
std::vector<Tensor> reduce_window(
    const Tensor& x, PoolingMode reduction, const Axes& window_axes, const Shape& window_dimensions,
    const std::vector<int64_t>& window_strides = {}, const std::vector<int64_t>& window_dilations = {},
    PaddingMode padding_mode = PaddingMode::same, const std::vector<int64_t>& padding_dimensions = {},
    RoundingMode rounding_mode = RoundingMode::floor, bool return_indices = false, Location caller = {});

/// For each window of `orig_input`, the element of `grad_grad` where its first maximum is.
Tensor max_pooling3d_grad_grad(const Tensor& orig_input, const Tensor& grad_grad, const Shape& ksize,
                               const Window& window = {}, Location caller = {});

}  // namespace opsmith
