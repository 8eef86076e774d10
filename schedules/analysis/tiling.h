#pragma once

#include "opsmith/base/algebra.h"

namespace opsmith::detail {

/// Axes cut into tiles. Each of the old axes is `tile * size + within`.
struct Tiling {
  std::vector<Dim> tiles;       // Index variables that pick a tile. An axis that is one tile has none.
  std::vector<Dim> within;      // Index variables inside it. An edge tile's extents are smaller.
  std::vector<Dim> capacities;  // The largest extent of each of `within`.
  Substitution substitution;
};

/// The size itself if it is constant, or else the constant that it is the lesser of, as a block's is.
std::optional<int64_t> constant_bound(const Dim& size);

/// The most that a size of a block comes to in any block.
Dim most_of(const Dim& size);

/// The room that an axis needs, in any block that it is part of.
inline Dim capacity_of(const Dim& axis) { return most_of(extent_of(axis)); }

/// Cuts `axes` into tiles of at most `points` points, keeping the inner axes whole as far as they fit.
/// With symbolic extents, the tiles' sizes are symbolic too, so one kernel suits tall and wide inputs alike.
/// The axis `shared`, if there is one, is cut into at least a piece for each thread.
Tiling tile(const std::vector<Dim>& axes, const Dim& points, const std::optional<Dim>& shared = std::nullopt);

/// The same, with at most `sizes[i]` along axis `i`.
Tiling tile_by(const std::vector<Dim>& axes, const std::vector<Dim>& sizes,
               const std::optional<Dim>& shared = std::nullopt);

}  // namespace opsmith::detail
