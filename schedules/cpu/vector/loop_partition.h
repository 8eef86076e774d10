#pragma once

// Loop partitioning. A comparison or a clamp of indices changes sides at some border, such as the seam of a
// concatenation or the edge of a stencil. Between two borders it is constant and simplifies away, which
// leaves plain loads:
//
//   for i < 72:  y[i] = select(1 <= i && i < 71, x[clamp(i - 1, 0, 69)], 0)
//
//   y[0] = 0;  y[71] = 0;  for i < 70:  y[1 + i] = x[i]

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// The borders along `axis`, in order.
std::vector<Dim> borders_along(const Dim& axis, const std::vector<Expr>& values);

struct LoopPartition {
  Dim axis;
  std::vector<Write> writes;
};

/// The same writes, cut at the borders along `axis`. Each partition has an axis of its own instead.
std::vector<LoopPartition> partition_along(const Dim& axis, const std::vector<Write>& writes);

}  // namespace opsmith::detail
