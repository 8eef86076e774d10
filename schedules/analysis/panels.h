#pragma once

// A matmul's B is *packed* into panels of 16 columns, as [N / 16, K..., 16], so that the loop over K reads
// memory in order.
//
//   B[K, N], with N = 40              panel 0    panel 1    panel 2
//   k = 0    0  1  2 ... 39           0 ... 15   16 ... 31  32 ... 39, 39 ... 39
//   k = 1   40 41 42 ... 79    ->    40 ... 55   56 ... 71  72 ... 79, 79 ... 79
//
// Lanes past the last column repeat it.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// A whole number of vectors on every target, so that one copy of the weights serves them all.
inline constexpr int64_t panel_width = 16;

/// The elements of a factor, laid out in panels.
struct Panels {
  std::vector<Dim> indices;  // A variable for each axis of the layout.
  Expr value;                // The element there.
  std::vector<Dim> places;   // Where the factor's own axes lead.
};

/// `outer` and `k_axes` are the factor's axes other than `n`.
Panels panels_of(const Expr& factor, const std::vector<Dim>& outer, const Dim& n,
                 const std::vector<Dim>& k_axes);

/// Among a factor's loads, the one from the most memory.
Expr main_load(const Expr& factor);

/// Whether the matmul can read `factor` in place as its B, and even the last panel whole. It can if the
/// factor unpacks weights that are recorded as being in panels, or is a load whose offset proves it to be, as
/// that of any matrix of 16 columns does.
bool lies_in_panels(const Expr& factor, const Dim& n, const std::vector<Dim>& k_axes);

}  // namespace opsmith::detail
