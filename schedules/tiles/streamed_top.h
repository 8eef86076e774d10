#pragma once

// A task takes some rows through all of the pieces, and keeps each row's k best so far, in order. Few
// elements beat the worst of those, so a whole chunk is compared with it first:
//
//   for each piece, row and chunk of 16:
//     if any lane is no worse than the row's worst:
//       for each that is better:  those worse than it move down a slot, and it takes the gap

#include "opsmith/schedules/tiles/wide_product.h"

namespace opsmith::detail {

/// `product` is the group at `position`. Nothing, unless a sort takes the first few of each of its rows.
std::optional<Streamed> stream_into_top(const std::vector<Group>& groups, size_t position,
                                        const WideProduct& product);

}  // namespace opsmith::detail
