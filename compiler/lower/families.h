#pragma once

// A dense network has a hundred layers that differ only in their channels: 64, 96, 128 and so on. Each size
// and each stride of theirs lies on one line, so one kernel serves them all, with 64 + 32*place for its
// channels. That is a little slower than a kernel for each, so it takes a large family.

#include "opsmith/compiler/lower/lowered_graph.h"

namespace opsmith::detail {

/// Gives the launches of each such family their `Membership`.
void find_families(std::vector<PendingLaunch>& launches);

}  // namespace opsmith::detail
