#pragma once

// The one formula behind every windowed call.

#include "opsmith/dsl/ir/call.h"
#include "opsmith/dsl/windows.h"

namespace opsmith::detail {

/// A window's path along one axis.
struct WindowPath {
  int axis;
  Dim size;  // Of the input.
  int64_t stride;
  int64_t dilation;
  Dim before;
  Dim after;
  Dim result;  // An index over the window's positions.
  Dim tap;     // An index within the window.

  Dim span() const { return ((extent_of(tap) - 1) * dilation) + 1; }
  /// In the padded input.
  Dim position() const { return (result * stride) + (tap * dilation); }
  Expr is_inside() const { return Expr(position()) >= before && Expr(position()) < before + size; }
};

class Windows {
 public:
  /// Windows of `size` along `axes` of the argument `name`. `keeps_last` makes ceil mode keep even a window
  /// that starts in the padding.
  Windows(Call& call, std::string_view name, const Shape& input, const std::vector<int>& axes,
          const Shape& size, const Window& window, bool keeps_last = false);

  const std::vector<WindowPath>& paths() const { return paths_; }
  std::vector<Dim> taps() const;

  /// `indices`, with those along the windows' axes replaced.
  std::vector<Dim> results(std::vector<Dim> indices) const;
  std::vector<Dim> positions(std::vector<Dim> indices) const;

  /// `x` with as much `value` round it as the windows reach.
  Tensor padded(const Tensor& x, Number value) const;

 private:
  Location location_;
  std::vector<WindowPath> paths_;
};

/// The last `count` axes of `count + 2`.
std::vector<int> spatial_axes(int count);

/// `x` as [batch, channels, spatial...], and such a result back in the order of `model`.
Tensor channels_first(const Call& call, const Tensor& x);
Tensor channels_like(const Call& call, const Tensor& result, const Tensor& model);

}  // namespace opsmith::detail
