#pragma once

#include "opsmith/schedules/analysis/saturation.h"
#include "opsmith/schedules/analysis/scaled_blocks.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// Which instructions make a matmul's products.
///
///     A x B                      `op`         on x86
///     f32, f64 or i32            multiply     vfmadd, or vpmulld
///     pairs of i16               dot          vpmaddwd
///     four u8 by four i8         dot_bytes    vpdpbusd; before VNNI, vpmaddubsw unless it has `risks`
///     i8 by int4, in `blocks`    multiply     the same within each block, whose sum is then scaled in f32
///     a pairwise term            its combiner
struct Instructions {
  Op op;
  bool b_is_second;  // Among the operands of the formula's product.
  ByteProducts bytes = ByteProducts::none;
  std::optional<RiskLoads> risks = std::nullopt;
  std::optional<Expr> scale = std::nullopt;  // What has been hoisted out of B.
  std::optional<ScaledBlocks> blocks = std::nullopt;

  /// How many of the machine's registers are left for a plain tile.
  int free_registers(const Machine& machine) const;
};

Instructions choose_instructions(const Matmul& matmul, const Machine& machine);

}  // namespace opsmith::detail
