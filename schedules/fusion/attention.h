#pragma once

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// Attention, whoever wrote it: a matmul, any pass over each row of its result, and a matmul of those rows.
/// Each group has to be the only reader of what the one before writes.
std::optional<TileFusion> fuse_attention(const Group& scores, const Group& softmax, const Group& output);

}  // namespace opsmith::detail
