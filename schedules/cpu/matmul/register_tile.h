#pragma once

#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// The sums that a matmul keeps in registers: MR rows, by NR columns in whole vectors.
struct RegisterTile {
  int64_t rows;
  int64_t vectors;
};

/// The quickest tile for M rows, and an N of `n_vectors`. With `has_edge_tiles`, tiles of half the height
/// take the last few rows. It may be one vector wider than `most_vectors`, where that is all of N.
RegisterTile best_tile(const Dim& m, const Dim& n_vectors, bool has_edge_tiles, int registers,
                       int64_t most_vectors = 4);

/// For a matrix-vector product, whose weights come from memory. Each panel is a stream, and a core has more
/// cache lines in flight if it follows three or four. Nothing, if that would leave two threads with uneven
/// shares.
std::optional<RegisterTile> matvec_tile(const Dim& n, int64_t lanes);

}  // namespace opsmith::detail
