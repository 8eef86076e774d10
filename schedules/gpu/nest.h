#pragma once

// On a GPU, a nest's grid picks a *block* of threads, its body is one thread's, and its scratch memory is the
// block's shared memory. A step has one lane, unless it only copies four aligned elements.

#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

inline constexpr int64_t threads_per_block = 256;  // Eight warps, which every GPU and OpenCL device allows.
inline constexpr int64_t warp = 32;
inline constexpr int64_t shared_alignment = 16;  // Of each buffer in shared memory.

/// A nest with its `thread`, and an empty grid.
struct GpuNest : LoopNest {
  explicit GpuNest(std::string name);
  /// All nests have the same, so that one can be a part of another.
  static const Dim& own_thread();
};

Body barrier();
Body one_step(std::vector<Write> writes);
/// Runs `body` if `position` is below `count`, with an index that stands for it.
Body if_below(const Dim& position, const Dim& count, const std::function<Body(const Dim& index)>& body);
/// Gives `axes` the point that is `position` when they are counted through together.
Substitution at_position(const std::vector<Dim>& axes, const Dim& position);

}  // namespace opsmith::detail
