#pragma once

// Interval arithmetic on an index, as Halide's bounds inference does. If r takes 4 values from r0, and u < 3:
//
//   clamp(2*r + u - 1, 0, 55)      least: clamp(2*r0 - 1, 0, 55)      spread: 2*3 + 2 = 8

#include <cmath>
#include <vector>

#include "opsmith/base/algebra.h"

namespace opsmith::detail {

/// The positions that an axis takes in one block.
struct Span {
  double width = HUGE_VAL;  // At least their number. It is infinite for the whole axis.
  Dim first = 0;
  Dim count = 0;
  int cut = -1;               // The cut whose blocks these are, if each position lies in just one block.
  bool follows_band = false;  // They change from one block of the last cut to the next.

  bool is_whole() const { return std::isinf(width); }
};

/// Some axes, each with its span. Any other index takes all of its values.
using Box = std::vector<std::pair<Dim, Span>>;

const Span* span_of(const Box& box, const Atom& axis);

/// The most by which two values of `index` can differ. It may be infinite.
double spread_of(const Dim& index, const Box& box);

/// A bound from below, which `spread_of` counts from. The spread has to be finite.
Dim least_of(const Dim& index, const Box& box);

}  // namespace opsmith::detail
