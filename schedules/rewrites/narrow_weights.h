#pragma once

// Constant weights are often a formula that widens them: a cast, or a scheme of bit fields and scales.
// Storing its result would undo that. So it is cut at its *fields*, the largest parts that take no more room
// than what they read:
//
//   f32((codes[n, k / 2] >> 4 * (k % 2) & 15) - 8) * scales[n, k / 32]
//       '------------ a field of 4 bits -----------'   '-- a field of 32 bits, for each 32 of K
//
// Each goes into panels of its own, and the micro-kernel computes the rest as it multiplies.

#include "opsmith/schedules/analysis/panels.h"

namespace opsmith::detail {

/// Makes a stage that holds `panels.value`, and returns a read of it at `panels.places`.
using StorePanels = std::function<Expr(const Panels& panels)>;

/// `factor`, which reads only constants, as a formula over panels. Nothing, if those would have to repeat its
/// elements. The axes are as for `panels_of`.
std::optional<Expr> in_narrow_panels(const Expr& factor, const std::vector<Dim>& outer, const Dim& n,
                                     const std::vector<Dim>& k_axes, const StorePanels& store);

}  // namespace opsmith::detail
