#pragma once

#include "opsmith/schedules/machine.h"

namespace opsmith::detail {

/// The sums that a contraction keeps in registers.
struct RegisterTile {
  int64_t lines;
  int64_t vectors;
};

/// The quickest tile for these sizes. With `has_edge_tiles`, tiles of half the height take the last few
/// lines.
RegisterTile best_tile(const Dim& line_count, const Dim& vector_count, bool has_edge_tiles, int registers);

}  // namespace opsmith::detail
