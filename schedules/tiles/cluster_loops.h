#pragma once

#include "opsmith/schedules/tiles/cluster.h"

namespace opsmith::detail {

/// The loops and the parts that run `members` block by block. The root is the first of those, and the others
/// are in the order in which a cluster took them. Nothing, if their exact places do not allow it after all.
std::optional<TileFusion> loops_for(const Dataflow& flow, const std::vector<size_t>& members,
                                    const std::vector<Cut>& cuts);

/// A region of a tensor, which lies in scratch memory.
struct LocalBlock {
  Tensor tensor;
  Tensor block;
  Region region;
};

/// The draft's work within a box, with some tensors replaced by a region of each.
Draft within(Draft draft, const Box& box, const std::vector<LocalBlock>& locals);

}  // namespace opsmith::detail
