#pragma once

// A block's rows are reduced as pieces: see row_pieces.h. An element that data picks from a row, as a loss
// picks its label's logit, is kept by each piece, and read from the one that has it.

#include "opsmith/schedules/tiles/wide_product.h"

namespace opsmith::detail {

/// `product` is the group at `position`. Nothing, unless a group reduces its rows.
std::optional<Streamed> stream_into_sums(const std::vector<Group>& groups, size_t position,
                                         const WideProduct& product);

}  // namespace opsmith::detail
