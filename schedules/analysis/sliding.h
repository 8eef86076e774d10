#pragma once

// How a window is recognised in a formula, whoever wrote it.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// A row and a tap that a value uses only as `stride * row + dilation * tap`. One of the two factors is 1.
struct Slide {
  Dim row;
  Dim tap;
  int64_t stride;
  int64_t dilation;
  Dim place;  // An index variable over all that the window passes over.

  Dim position() const { return (stride * row) + (dilation * tap); }
};

struct Sliding {
  Expr value;  // With each slide's `place` instead of its row and tap.
  std::vector<Slide> slides;
};

Sliding find_slides(Expr value, const std::vector<Dim>& rows, const std::vector<Dim>& taps);

/// Whether the stage only puts a constant round the elements of another, or between them.
bool is_padding(const Tensor& stage);

}  // namespace opsmith::detail
