#pragma once

#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// The sums that a contraction keeps in registers.
struct RegisterTile {
  int64_t lines;
  int64_t vectors;
};

/// The quickest tile for these sizes. With `has_edge_tiles`, tiles of half the height take the last few
/// lines.
RegisterTile best_tile(const Dim& line_count, const Dim& vector_count, bool has_edge_tiles, int registers);

/// For one line of weights that come from memory, where each panel is a stream, and a core has more lines in
/// flight if it follows three or four. Nothing, if that would leave two threads with uneven shares.
std::optional<RegisterTile> streaming_tile(const Dim& column_count, int64_t lanes);

}  // namespace opsmith::detail
