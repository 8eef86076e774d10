#pragma once

// A constant factor is often a formula that widens its elements: a cast, or a scheme of bit fields and
// scales. Storing its result would undo that. So it is cut at its *fields*, the largest parts that take no
// more room than what they read. Each goes into panels of its own, and the kernel works out the rest as it
// multiplies.

#include "opsmith/schedules/analysis/panels.h"

namespace opsmith::detail {

/// Makes a stage that holds `panels.value`, and returns a read of it at `panels.places`.
using StorePanels = std::function<Expr(const Panels& panels)>;

/// `factor`, which reads only constants, as a formula over panels. Nothing, if those would have to repeat its
/// elements. The axes are as for `panels_of`.
std::optional<Expr> in_narrow_panels(const Expr& factor, const std::vector<Dim>& outer, const Dim& column,
                                     const std::vector<Dim>& sweep, const StorePanels& store);

}  // namespace opsmith::detail
