#pragma once

// Winograd's minimal filtering F(m, 3): a window of three taps gives m results for m + 2 products, and not
// 3m. It changes the rounding, so it is only for f32 sums, which `high_precision` leaves none of. Tiles on
// which that could show are summed directly.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// Gives each convolution whose filters have a `winograd_m` a tile fusion that does its work that way, and
/// puts the groups that prepare its filters before it. One that is no longer a plain convolution is left as
/// it is.
std::vector<Group> use_winograd(std::vector<Group> groups);

}  // namespace opsmith::detail
