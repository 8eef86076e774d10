#include "opsmith/schedules/fusion/assertions.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

namespace opsmith::detail {

std::vector<Tensor> with_assertions(std::vector<Tensor> results) {
  for (const Tensor& stage : stages_of(results)) {
    if (stage->failure) results.push_back(stage);
  }
  return results;
}

std::optional<Tensor> assertion_of(const Group& group) {
  for (const Write& write : group.outer_writes) {
    if (write.buffer->failure) return write.buffer;
  }
  return std::nullopt;
}

std::vector<Group> hoist_assertions(std::vector<Group> groups) {
  std::unordered_set<const Stage*> needed;
  std::vector<Group> early;
  std::vector<Group> late;
  for (Group& group : groups | std::views::reverse) {
    const auto is_needed = [&](const Tensor& buffer) {
      return buffer->failure || needed.contains(stage_of(buffer));
    };
    const bool is_early = std::ranges::any_of(group.outputs(), is_needed);
    for (const Tensor& buffer : is_early ? group.inputs() : std::vector<Tensor>()) {
      needed.insert(stage_of(buffer));
    }
    (is_early ? early : late).push_back(std::move(group));
  }
  groups.assign(early.rbegin(), early.rend());
  groups.insert(groups.end(), late.rbegin(), late.rend());
  return groups;
}

}  // namespace opsmith::detail
