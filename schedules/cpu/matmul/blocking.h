#pragma once

#include "opsmith/schedules/cpu/matmul/tasks.h"
#include "opsmith/schedules/cpu/matmul/k_loop.h"

namespace opsmith::detail {

/// Some lines of a register tile, against one panel.
struct TilePart {
  Dim tile;
  Dim panel;
  Dim first;  // Within the tile.
  int64_t count;
  bool may_overhang;  // Then those past the last line repeat it.
};

/// How a contraction is cut up, into tasks, blocks of the sweep and register tiles.
struct ContractionShape {
  Roles roles;
  DType dtype;
  int64_t lanes;
  int64_t height = 0;  // The lines in the register tile.
  int64_t width = 0;   // Its columns.
  int64_t span = 0;    // The columns that a task has room for.
  SweepBlocks sweep = {};
  Patch patch = {};
  std::optional<Tensor> own_panels = std::nullopt;  // If a task packs them itself.

  Substitution at_line(const Dim& line) const;
  Dim own_offset(const Dim& panel, const Dim& term, const Dim& lane) const;

  /// `value` at a point of the sweep, for each of the lines.
  std::vector<Expr> in_lines(const Expr& value, const Substitution& point, const TilePart& part) const;
  /// The same for each vector of a panel as wide as the tile. Vectors past the last repeat it.
  std::vector<Expr> in_vectors(const Expr& value, const Substitution& point, const Dim& panel,
                               const Dim& lane) const;
};

}  // namespace opsmith::detail
