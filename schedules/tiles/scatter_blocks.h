#pragma once

#include "opsmith/schedules/tiles/dataflow.h"

namespace opsmith::detail {

/// A scatter's updates may land anywhere, so no region can be inferred for them. Instead each task takes a
/// range of the destination: it writes what that starts from, passes over all the updates, and then runs the
/// map that reads it. `members` starts with the draft that writes the start, and gains the others.
std::optional<TileFusion> fuse_scatter(const Dataflow& flow, std::vector<size_t>& members);

}  // namespace opsmith::detail
