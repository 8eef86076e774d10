#pragma once

// Before VNNI, x86 multiplies bytes fastest with pmaddubsw, which adds two neighbouring products in 16 bits:
//
//   255 * 127 + 255 * 127 = 64770     saturates
//   127 * 127 + 127 * 127 = 32258     fits: 32767 / 254 is 129
//   255 * 100 + 255 * -90 =  2550     fits: the weights nearly cancel
//
// So it saturates only where large weights meet a large activation. The micro-kernel tests a run of K first,
// and takes the slower way, in 32 bits, only for a run in which they do meet.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// For each row of `panels`, whose words hold four weights, a byte for each of the four: the largest
/// activation with which that weight and its neighbour saturate in no column.
Tensor saturation_risks(const Tensor& panels);

/// The first of the bytes that a product of words reads at one term, from each of two arrays.
struct RiskLoads {
  Expr activations = 0;
  Expr risks = 0;
  int64_t run = 0;  // The terms along K's last axis that are looked at together.
};

/// Nothing, unless the matmul's product has risks, and both those and its activations are contiguous along
/// runs.
std::optional<RiskLoads> risk_loads(const Matmul& matmul);

/// Whether the byte at `lane` of a run is at risk, given the first loads of each row of A and of each panel.
Expr may_saturate(const std::vector<Expr>& activations, const std::vector<Expr>& risks, const Dim& lane);

}  // namespace opsmith::detail
