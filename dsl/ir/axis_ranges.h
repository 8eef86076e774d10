#pragma once

// An `Axis` with bounds goes through two forms. While the user writes the formula, it is a variable that only
// encloses the range, so every read at it is clamped. The reduction then knows which tensors it indexes, cuts
// the range to fit those, and puts an exact axis in its place, at which the clamps simplify away:
//
//   k = reduce_axis(i - 2, i + 3)     k = i - 2 + v,  v < 5                x[max(min(i - 2 + v, n - 1), 0)]
//   sum(x(k), k)                      r < min(i + 3, n) - max(i - 2, 0)    x[max(i - 2, 0) + r]
//
// Bounds that are loaded take two more index variables: see `GeneralReduce`.

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Whether it was written with no index and no load, and so is the same for every element.
bool is_fixed(const Expr& bound);

/// The bounds are i64.
AxisRange enclosing_range(const Expr& begin, const Expr& end);

/// Whether it is the variable of a range that depends on data, and so has no extent that memory could hold.
bool is_unbounded(const Dim& variable);

/// The length of the shortest axis that the range indexes as it is.
std::optional<Dim> room_for(const AxisRange& range, const std::vector<Reach>& reaches);

struct ExactRange {
  Dim axis;
  Dim variable;  // What stands for the range's own.
  std::vector<CheckedIndex> loaded;
};

/// For a reduction of `terms`, which have those `reaches`.
ExactRange exact_range(const AxisRange& range, const std::vector<Expr>& terms,
                       const std::vector<Reach>& reaches);

}  // namespace opsmith::detail
