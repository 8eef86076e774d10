#pragma once

// A *micro-kernel* is the innermost loop of a matmul. Each k broadcasts MR values of A, loads NR of B, and
// adds their outer product to sums that stay in registers. With MR = 3 and NR of two vectors:
//
//                 B[k, 0..7]   B[k, 8..15]
//     A[0, k]       sum 0        sum 1          5 loads for 6 FMAs
//     A[1, k]       sum 2        sum 3
//     A[2, k]       sum 4        sum 5
//
// kernel_table.cpp has the table of them.

#include "opsmith/schedules/cpu/matmul/k_loop.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

class TileWriter;

struct MicroKernel {
  /// What it multiplies: elements, or *words* that hold a few terms side by side.
  Expr a;
  Expr b;
  KLoop k;  // With the unrolling that it needs, but not yet in blocks.
  /// Adds up one block of K in the tile's sums, from zero.
  std::function<Body(const TileWriter& tile)> emit;

  int spare_registers = 0;     // Those that it needs beside a plain tile's.
  bool widens_b_once = false;  // Narrow weights are worth widening into panels, if several tiles meet them.
  bool uses_dot_products = false;

  /// The f32 `values` that it needs for each row of A and each position along K's blocked axis, and which are
  /// worked out once for all of a task's columns. They may use `total`, the sum of `term` over `axis`.
  struct RowValues {
    std::vector<Expr> values;
    Expr total;
    Expr term;
    Dim axis;
  };
  std::optional<RowValues> row_values = std::nullopt;
  std::optional<Expr> beside_b = std::nullopt;  // What it reads beside B in each iteration.
};

}  // namespace opsmith::detail
