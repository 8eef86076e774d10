#pragma once

// What each form of the IR promises. A check that fails throws an `InternalError` that says what is wrong.

#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// Whether `OPSMITH_VERIFY` is set, as it is in the tests.
bool is_verifying();

/// Each read has an index for each axis, each index variable is defined, and each stage's formula has its
/// dtype.
void verify_stages(const std::vector<Tensor>& results);

/// The same for a group. An outer write uses no reduction axis, and a total is used only after its reduction.
void verify_group(const Group& group);

/// The same for groups in running order. Each reads only inputs and what has been written, and all results
/// are written. Those that are updated `in_place` start with their inputs' elements.
void verify_groups(const std::vector<Group>& groups, std::span<const Tensor> results,
                   std::span<const Tensor> in_place = {});

/// The same for a kernel's groups, and for the parts of its tile fusion.
void verify_kernel(const FusedKernel& kernel);

/// Each index variable is used only inside its loop, each write has its buffer's dtype, and registers are
/// addressed within their bounds, by lane and constant alone.
void verify_nest(const LoopNest& nest);

}  // namespace opsmith::detail
