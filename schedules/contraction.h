#pragma once

#include "opsmith/schedules/knobs.h"
#include "opsmith/schedules/loops.h"
#include "opsmith/schedules/machine.h"

namespace opsmith::detail {

/// The two factors of a sum of float products, if each has one of `rows` to itself, so that every element
/// of either is used many times. Matrix products and convolutions look like this, whoever wrote them.
std::optional<std::pair<Expr, Expr>> contraction_factors(Op combine, const Expr& value,
                                                         const std::vector<Dim>& rows);

/// Schedules a group whose one fold is a contraction, around a tile of accumulators that fills the registers.
std::optional<LoopNest> contraction_rule(const Group& group, const Machine& machine, Knobs& knobs);

/// The rows that share what that rule packs, or none if it declines the group.
std::vector<Dim> contraction_lines(const Group& group);

}  // namespace opsmith::detail
