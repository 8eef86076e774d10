#pragma once

// Passes over the list of groups, for the things that depend on what has run before.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// The bool of a `require`, if the group writes one.
std::optional<Tensor> assertion_of(const Group& group);

/// Runs the checks on data, and all that they need, before the rest.
void hoist_assertions(std::vector<Group>& groups);

/// Makes the groups read `input` from the memory of `result`, which starts as a copy of it. If they would
/// overwrite an element too early, or before a check that may fail, the result is copied in at the end.
void update_in_place(std::vector<Group>& groups, const Tensor& input, const Tensor& result);

}  // namespace opsmith::detail
