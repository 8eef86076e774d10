#pragma once

// How a window is recognised in a formula, whoever wrote it. In `x[c, 2*i + u] * w[c, u]`, the image uses i
// and u only as 2*i + u. So the tap u *slides* along the output axis i with a stride of 2, and the image is
// `x[c, place]`.

#include <algorithm>

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// An output axis and a tap that a value uses only as `stride * output + dilation * tap`. The two factors
/// have no common divisor.
struct Slide {
  Dim output;
  Dim tap;
  int64_t stride;
  int64_t dilation;
  Dim place;  // An index variable over all that the window passes over.

  Dim position() const { return (stride * output) + (dilation * tap); }
};

struct Sliding {
  Expr value;  // With each slide's `place` instead of its output axis and tap.
  std::vector<Slide> slides;
};

/// With `is_wanted`, only the slides that it accepts.
Sliding find_slides(Expr value, const std::vector<Dim>& outputs, const std::vector<Dim>& taps,
                    const std::function<bool(const Slide&)>& is_wanted = {});

/// A pooling or a depthwise convolution: the reduction's value is the image's element, times a weight if
/// there is one.
struct WindowReduction {
  Sliding image;
  std::optional<Expr> weight;

  const Slide* slide_of(const Dim& axis) const {
    const auto found = std::ranges::find(image.slides, axis, &Slide::output);
    return found != image.slides.end() ? &*found : nullptr;
  }
};

/// Nothing, unless the group's one reduction runs over windows that overlap.
std::optional<WindowReduction> as_window_reduction(const Group& group);

/// Whether the stage only puts a constant round the elements of another, or between them.
bool is_padding(const Tensor& stage);

}  // namespace opsmith::detail
