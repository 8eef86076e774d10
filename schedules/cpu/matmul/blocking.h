#pragma once

#include "opsmith/schedules/cpu/matmul/k_loop.h"
#include "opsmith/schedules/cpu/matmul/micro_kernel.h"
#include "opsmith/schedules/cpu/matmul/tasks.h"
#include "opsmith/schedules/ir/knobs.h"

namespace opsmith::detail {

/// One register tile, within its task.
struct TilePlace {
  Dim m_tile;
  Dim n_tile;
  Dim first_row;
  int64_t rows;
  bool may_overhang;  // Then rows past the end of M repeat the last.
};

/// Lower tiles for the last rows of M, in a second copy of the loop. Whole tiles then reach all of their rows
/// from one address. M = 128 is 20 tiles of 6 rows and two of 4.
struct EdgeTiles {
  int64_t rows;
  int64_t whole_tiles;  // Whose rows they take too.
};

/// How a matmul is cut into tasks, blocks of K and register tiles. matmul.cpp has a drawing.
struct MatmulBlocking {
  Matmul matmul;  // Its A and B are what the innermost loop multiplies. Any scales are applied later.
  MicroKernel kernel;
  DType dtype;    // Of the sums.
  int64_t lanes;  // In a vector of them.
  int64_t mr = 0;
  int64_t nr = 0;
  int64_t nc = 0;
  std::optional<EdgeTiles> edge = std::nullopt;
  KLoop k = {};
  TaskTile task = {};
  std::optional<Tensor> packed_b = std::nullopt;    // [NC / NR, KC, NR], if a task packs B itself.
  std::optional<Tensor> packed_a = std::nullopt;    // [MR, KC], if A has to be widened.
  std::optional<Tensor> row_values = std::nullopt;  // The micro-kernel's.

  /// What a sum starts from.
  Expr identity(DType of) const { return constant(identity_of(matmul.combine, of), of); }

  /// Gives the axes of M the position `m`.
  Substitution at_m(const Dim& m) const;
  /// The same for a row of the task. One that may lie past the end of M is the last.
  Substitution at_row(const Dim& row, bool may_overhang) const;
  Dim row_value_offset(const Dim& position, const Dim& row, int64_t which) const;
  Dim packed_b_offset(const Dim& n_tile, const Dim& k_in_block, const Dim& column) const;

  /// `value` at a point of K, for each vector of a tile's NR columns. Vectors past the end of N repeat the
  /// last.
  std::vector<Expr> in_vectors(const Expr& value, const Substitution& at_k, const Dim& n_tile,
                               const Dim& lane) const;
};

/// It also fills in the nest's grid.
MatmulBlocking choose_blocking(const Matmul& matmul, const MicroKernel& kernel, const Machine& machine,
                               Knobs& knobs, LoopNest& nest);

}  // namespace opsmith::detail
