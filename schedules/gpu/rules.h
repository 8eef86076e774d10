#pragma once

// The rules for a GPU. A nest's grid picks a *block* of threads, its body is one thread's, and its scratch
// memory is the block's shared memory. Every step has one lane.

#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

inline constexpr int64_t threads_per_block = 256;

/// The loops for a simplified group, or else why it is left to the CPU.
std::variant<LoopNest, std::string> schedule_for_gpu(const Group& group);

// What follows is for the rules themselves.

/// A nest with its `thread`, and an empty grid.
struct GpuNest : LoopNest {
  explicit GpuNest(std::string name);
  Dim own_thread() const { return thread.value_or(0); }
};

Body one_step(std::vector<Write> writes);
/// Runs `body` if `position` is below `count`, with an index that stands for it.
Body if_below(const Dim& position, const Dim& count, const std::function<Body(const Dim& index)>& body);
/// Gives `axes` the point that is `position` when they are counted through together.
Substitution at_position(const std::vector<Dim>& axes, const Dim& position);
inline Dim count_of(const std::vector<Dim>& axes) { return product_of(extents_of(axes)); }

/// Nothing, unless the group is a contraction with lines enough to share what it loads.
std::optional<LoopNest> gpu_contraction_rule(const Group& group);
/// Takes any group with a sweep whose points may come in any order.
LoopNest gpu_reduction_rule(const Group& group);

}  // namespace opsmith::detail
