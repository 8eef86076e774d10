#pragma once

// Products of one input with different weights are *siblings*, and share a launch. A task takes a tile of
// each in turn, while its rows of the input are in cache:
//
//   task 0   task 1   task 2
//   Q[0]     Q[1]     Q[2]           gate[0]            A sibling that is tiled as an earlier one is may read
//   K[0]     K[1]                    up[0] * gate[0]    that one's tile in its epilogue.
//   V[0]     V[1]

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// `groups` are in running order, which it changes to put siblings side by side.
std::vector<Group> join_siblings(std::vector<Group> groups);

}  // namespace opsmith::detail
