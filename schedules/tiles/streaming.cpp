#include "opsmith/schedules/tiles/streaming.h"

#include <algorithm>
#include <unordered_set>

#include "opsmith/schedules/tiles/streamed_sums.h"
#include "opsmith/schedules/tiles/streamed_top.h"

namespace opsmith::detail {
namespace {

using Buffers = std::unordered_set<const Stage*>;

bool has_any(const std::vector<Tensor>& tensors, const Buffers& among) {
  return std::ranges::any_of(tensors, [&](const Tensor& tensor) { return among.contains(stage_of(tensor)); });
}

Group with_picks(Group group, const std::vector<Pick>& picks) {
  Rewriter rewrite;
  for (const auto& [load, value] : picks) rewrite.replace(load, value);
  return rewritten(std::move(group), rewrite);
}

/// The new groups run just before the first that needs them. It fails if what they read comes later than
/// that, or if something still needs a matrix that is gone.
std::optional<std::vector<Group>> with_streamed(const std::vector<Group>& groups, const Streamed& streamed,
                                                const std::vector<Tensor>& results) {
  Buffers old_outputs;
  for (const size_t i : streamed.replaced) {
    for (const Tensor& output : groups[i].outputs()) old_outputs.insert(stage_of(output));
  }
  Buffers gone = old_outputs;
  Buffers needed;
  for (const Group& group : streamed.groups) {
    for (const Tensor& input : group.inputs()) needed.insert(stage_of(input));
    for (const Group& part : group.tile_fusion ? group.tile_fusion->parts : std::vector{group}) {
      for (const Tensor& output : part.outputs()) gone.erase(stage_of(output));
    }
  }
  if (has_any(results, gone)) return std::nullopt;

  std::vector<Group> before;
  std::vector<Group> after;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (std::ranges::count(streamed.replaced, i) > 0) continue;
    const bool picks = has_any(groups[i].inputs(), gone);
    const bool is_later =
        !after.empty() || i > streamed.replaced.back() || has_any(groups[i].inputs(), old_outputs);
    Group& group =
        (is_later ? after : before).emplace_back(picks ? with_picks(groups[i], streamed.picks) : groups[i]);
    if (picks) group.tile_fusion = nullptr;
    if (has_any(group.inputs(), gone) || (is_later && has_any(group.outputs(), needed))) return std::nullopt;
  }
  std::ranges::copy(streamed.groups, std::back_inserter(before));
  std::ranges::move(after, std::back_inserter(before));
  return before;
}

}  // namespace

std::vector<Group> stream_products(std::vector<Group> groups, const std::vector<Tensor>& results) {
  Buffers done;
  for (size_t i = 0; i < groups.size();) {
    const std::optional<WideProduct> product = as_wide_product(groups[i]);
    std::optional<std::vector<Group>> changed;
    if (product && done.insert(stage_of(product->matrix())).second) {
      std::optional<Streamed> streamed = stream_into_top(groups, i, *product);
      if (!streamed) streamed = stream_into_sums(groups, i, *product);
      if (streamed) changed = with_streamed(groups, *streamed, results);
    }
    if (changed) {
      groups = *std::move(changed);
    } else {
      ++i;
    }
  }
  return groups;
}

}  // namespace opsmith::detail
