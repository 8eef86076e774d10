#pragma once

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// A product, a pass over each of its rows, and a product of those, as one sequence: attention, whoever wrote
/// it. Each group has to be the only reader of what the one before writes. A task packs the two other factors
/// once, and then takes a block of lines through all three, so the scores never leave its cache.
std::optional<Sequence> attention_sequence(const Group& scores, const Group& weights, const Group& mixture);

}  // namespace opsmith::detail
