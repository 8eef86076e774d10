#pragma once

// Winograd's minimal filtering: a window of three taps gives m results for m + 2 products, and not 3m. It
// changes the rounding, so it is only for f32 sums, which `high_precision` leaves none of. Tiles on which
// that could show are summed directly.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// The m that suits a convolution of `image` with constant filters: 4, 2, or 0 if it would not pay.
int winograd_side(const Expr& image, const std::vector<Dim>& rows, const std::vector<Dim>& sweep,
                  const Dim& column);

/// Gives the convolution a sequence that does its work that way, and returns the groups that prepare its
/// `filters`. It does nothing if the group is no longer a plain convolution.
std::vector<Group> use_winograd(Group& group, const Tensor& filters, int side);

}  // namespace opsmith::detail
