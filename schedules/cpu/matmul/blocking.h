#pragma once

#include "opsmith/schedules/cpu/matmul/instructions.h"
#include "opsmith/schedules/cpu/matmul/k_loop.h"
#include "opsmith/schedules/cpu/matmul/tasks.h"
#include "opsmith/schedules/ir/knobs.h"

namespace opsmith::detail {

/// Some rows of one register tile.
struct TilePlace {
  Dim m_tile;  // Within the task.
  Dim n_tile;
  Dim first_row;  // Within the tile.
  int64_t rows;
  bool may_overhang;  // Then rows past the end of M repeat the last.
};

/// How a matmul is cut into tasks, blocks of K and register tiles. matmul.cpp has a drawing.
struct MatmulBlocking {
  Matmul matmul;  // Its A and B are what the innermost loop multiplies. Any scales are applied later.
  Instructions instructions;
  DType dtype;    // Of the sums.
  int64_t lanes;  // In a vector of them.
  int64_t mr = 0;
  int64_t nr = 0;
  int64_t nc = 0;
  /// Whether the last rows of M take tiles of half the height, in a second copy of the loop. Whole tiles then
  /// reach all of their rows from one address.
  bool has_edge_tiles = false;
  KLoop k = {};
  TaskTile task = {};
  std::optional<Tensor> packed_b = std::nullopt;  // [NC / NR, KC, NR], if a task packs B itself.

  /// What a sum starts from.
  Expr identity(DType of) const { return constant(identity_of(matmul.combine, of), of); }

  /// Gives the axes of M the position `m`.
  Substitution at_m(const Dim& m) const;
  Dim packed_b_offset(const Dim& n_tile, const Dim& k_in_block, const Dim& column) const;

  /// `value` at a point of K, for each row of the tile.
  std::vector<Expr> in_rows(const Expr& value, const Substitution& at_k, const TilePlace& tile) const;
  /// The same for each vector of a tile's NR columns. Vectors past the end of N repeat the last.
  std::vector<Expr> in_vectors(const Expr& value, const Substitution& at_k, const Dim& n_tile,
                               const Dim& lane) const;
};

/// It also fills in the nest's grid.
MatmulBlocking choose_blocking(const Matmul& matmul, const Machine& machine, Knobs& knobs, LoopNest& nest);

}  // namespace opsmith::detail
