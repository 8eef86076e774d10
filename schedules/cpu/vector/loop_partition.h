#pragma once

// A comparison or a clamp of indices changes sides at some border, such as the seam of a concatenation or the
// edge of a stencil. Between two borders it is constant and simplifies away, which leaves plain loads.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// The borders along `axis`, in order.
std::vector<Dim> borders_along(const Dim& axis, const std::vector<Expr>& values);

struct LoopSection {
  Dim axis;
  std::vector<Write> writes;
};

/// The same writes, cut at the borders along `axis`. Each section has an axis of its own instead.
std::vector<LoopSection> sections_along(const Dim& axis, const std::vector<Write>& writes);

}  // namespace opsmith::detail
