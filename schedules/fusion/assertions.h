#pragma once

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// `results`, and then the bool of each `require` behind them, which has to be stored too.
std::vector<Tensor> with_assertions(std::vector<Tensor> results);

/// The bool of a `require`, if the group writes one. A run ends with an error if it is false.
std::optional<Tensor> assertion_of(const Group& group);

/// Runs the assertions, and all that they need, before the rest.
std::vector<Group> hoist_assertions(std::vector<Group> groups);

}  // namespace opsmith::detail
