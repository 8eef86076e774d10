#pragma once

// Before VNNI, x86 multiplies bytes fastest with an instruction that adds two neighbouring products in 16
// bits. That would saturate only if both the weights and an activation were large. So a kernel looks at a run
// of terms first, and takes the slower way, in 32 bits, only for a run in which such terms meet.

#include "opsmith/schedules/analysis/contractions.h"

namespace opsmith::detail {

/// For each row of `panels`, whose words hold four weights, a byte for each of the four. It is 128 if in some
/// column that weight and its neighbour could saturate with an activation of 128 or more, and otherwise 0.
Tensor saturation_risks(const Tensor& panels);

/// The first of the bytes that a product of words reads at one term, from each of two arrays.
struct RiskLoads {
  Expr activations = 0;
  Expr risks = 0;
  int64_t run = 0;  // The terms along the sweep's last axis that are looked at together.
};

/// Nothing, unless the group's fold has risks, and both those and its activations are contiguous along runs.
std::optional<RiskLoads> risk_loads(const Group& group);

/// Whether the byte at `lane` of a run is at risk, given the first loads of each line and of each panel.
Expr may_saturate(const std::vector<Expr>& activations, const std::vector<Expr>& risks, const Dim& lane);

}  // namespace opsmith::detail
