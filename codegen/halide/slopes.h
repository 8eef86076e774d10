#pragma once

// How an offset changes from one lane to the next, which decides how it is loaded.

#include "opsmith/base/algebra.h"

namespace opsmith::detail {

struct Slope {
  bool at_most_one;    // Then the lanes are consecutive exactly if the first and last are far enough apart.
  bool at_least_zero;  // Then they are all equal exactly if the first and last are.
};

Slope slope_of(const Dim& offset, const Dim& lane);

/// The value of `dim` in each lane, if it depends on nothing else.
std::optional<std::vector<int64_t>> lane_table(const Dim& dim, const Dim& lane);

}  // namespace opsmith::detail
