#pragma once

#include "opsmith/schedules/fusion/draft.h"

namespace opsmith::detail {

/// Decides which loop computes each of the stages behind `results`. The drafts are in running order. Every
/// result is written by one, so the results have to be distinct and none a placeholder.
std::vector<Draft> fuse_stages(const std::vector<Tensor>& results, const Separation& separation = {},
                               bool is_for_gpu = false);

/// A group for each.
std::vector<Group> groups_of(const std::vector<Draft>& drafts);

}  // namespace opsmith::detail
