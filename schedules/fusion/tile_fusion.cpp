#include "opsmith/schedules/fusion/tile_fusion.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/patterns.h"
#include "opsmith/schedules/fusion/attention.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {
namespace {

/// One axis of the tensor that passes between the groups, in blocks.
struct Cut {
  int dimension;
  Dim size;
  Dim block;

  Dim first() const { return block * size; }
};

Cut cut_of(const Tensor& passed, int dimension, const Dim& size) {
  return {dimension, size, new_index("block", ceil_div(passed.shape()[dimension], size))};
}

/// Where a draft reads or writes `tensor`. Nothing, if a place depends on data.
std::optional<std::vector<std::vector<Dim>>> places_of(const Draft& draft, const Tensor& tensor) {
  std::vector<std::vector<Dim>> places;
  for (const Member& member : draft.members) {
    if (member.stage.is(tensor)) places.push_back(member.indices);
    for (const Expr& node : post_order(member.formulas)) {
      if (node->op != Op::read || !tensor_of(node).is(tensor)) continue;
      const std::optional<std::vector<Dim>> indices = site_indices(node);
      if (!indices) return std::nullopt;
      places.push_back(*indices);
    }
  }
  return places;
}

/// The parallel axis of the draft that runs along a whole dimension of `tensor`, wherever the draft touches
/// it.
std::optional<Dim> axis_along(const Draft& draft, const Tensor& tensor, int dimension) {
  const auto places = places_of(draft, tensor);
  if (!places || places->empty()) return std::nullopt;
  const Dim& axis = places->front()[dimension];
  const bool is_everywhere =
      std::ranges::all_of(*places, [&](const std::vector<Dim>& place) { return place[dimension] == axis; });
  return is_everywhere && std::ranges::count(draft.parallel_axes, axis) > 0 &&
                 extent_of(axis) == tensor.shape()[dimension]
             ? std::optional(axis)
             : std::nullopt;
}

/// One block of `passed`.
Tensor block_of(const Tensor& passed, const std::vector<Cut>& cuts) {
  Stage stage = *stage_of(passed);
  for (const Cut& cut : cuts) stage.shape[cut.dimension] = cut.size;
  return make_tensor(std::move(stage));
}

/// The draft's work on one block. With `local`, that is where the block of `passed` lies.
Group on_one_block(Draft draft, const Tensor& passed, const std::vector<Cut>& cuts,
                   const std::optional<Tensor>& local) {
  Substitution to_block;
  for (const Cut& cut : cuts) {
    const Dim axis = axis_along(draft, passed, cut.dimension).value_or(0);
    const bool is_even = cut.size * extent_of(cut.block) == extent_of(axis);
    const Dim within =
        cut.size == 1 ? 0 : new_index("i", is_even ? cut.size : min(cut.size, extent_of(axis) - cut.first()));
    to_block.set(axis, cut.first() + within);
    std::ranges::replace(draft.parallel_axes, axis, within);
    std::erase(draft.parallel_axes, Dim(0));
  }
  const auto in_block = [&](std::vector<Dim> indices) {
    for (const Cut& cut : cuts) indices[cut.dimension] = indices[cut.dimension] - cut.first();
    return indices;
  };
  Rewriter rewrite(to_block, [&](const Expr& node) {
    const bool is_passed = local && node->op == Op::read && tensor_of(node).is(passed);
    return is_passed ? element(*local, in_block(static_indices(node).value_or(std::vector<Dim>()))) : node;
  });
  for (Member& member : draft.members) {
    member.indices = to_block(member.indices);
    for (Expr& formula : member.formulas) formula = rewrite(formula);
    if (!local || !member.stage.is(passed)) continue;
    member.stage = *local;
    member.indices = in_block(member.indices);
  }
  return simplify_axes(finish(draft));
}

/// A scatter's updates, of which those that miss the block are passed over.
Group updates_to_one_block(Draft draft, const Cut& cut, const std::optional<Tensor>& local) {
  if (local) draft.members[0].stage = *local;
  Group group = finish(draft);
  std::vector<CheckedIndex> scatter_indices = group.scatter_indices.value_or(std::vector<CheckedIndex>());
  const Dim whole = scatter_indices[0].index;
  scatter_indices[0] = {new_index("at", local ? cut.size : min(cut.size, extent_of(whole) - cut.first())),
                        scatter_indices[0].value - cut.first()};
  group.scatter_indices = scatter_indices;
  return simplify_axes(substituted(group, {{whole}, {(local ? 0 : cut.first()) + scatter_indices[0].index}}));
}

/// As wide as still leaves a few blocks to share out. Anything narrower would starve the register tile.
std::optional<int64_t> block_width(const Dim& columns, const Dim& batches) {
  constexpr int64_t fewest_blocks = 4;
  std::optional<int64_t> best;
  for (const int64_t width : {panel_width, 2 * panel_width, 4 * panel_width}) {
    if (columns.is_constant() && proves_multiple(columns, width) &&
        (!best || proves_at_most(fewest_blocks, batches * columns / width))) {
      best = width;
    }
  }
  return best;
}

class TileFuser {
 public:
  TileFuser(const std::vector<Draft>& drafts, std::vector<Group>& groups, const std::vector<Tensor>& results,
            const Separation& separation)
      : drafts_(drafts), groups_(groups), separation_(separation) {
    for (size_t i = 0; i < groups.size(); ++i) {
      for (const Tensor& input : groups[i].inputs()) {
        if (!groups[i].scatter_indices || !input.is(groups[i].inner_writes[0].buffer)) {
          readers_[stage_of(input)].push_back(i);
        }
      }
    }
    for (const Tensor& result : results) readers_[stage_of(result)].push_back(groups.size());
  }

  /// Returns for each group the one that it has to run just before, or else itself.
  std::vector<size_t> run() {
    std::vector<size_t> places(groups_.size());
    std::iota(places.begin(), places.end(), 0);
    for (size_t i = 0; i + 1 < groups_.size(); ++i) {
      std::vector<size_t> members = {i};
      if (groups_[i].tile_fusion || drafts_[i].is_winograd) continue;
      std::optional<TileFusion> found =
          drafts_[i].has_contraction ? as_attention(members) : as_scatter_with_maps(members);
      if (!found && drafts_[i].has_contraction) found = as_matmul_then_reduction(members = {i});
      if (!found) continue;
      found->group_count = members.size();
      const auto tile_fusion = std::make_shared<const TileFusion>(*found);
      for (const size_t member : members) {
        groups_[member].tile_fusion = tile_fusion;
        places[member] = members.back();
      }
    }
    return places;
  }

 private:
  /// Adds the first group to read `passed`, if that one is free to join.
  bool try_to_add_reader(std::vector<size_t>& members, const Tensor& passed) const {
    const auto readers = readers_.find(stage_of(passed));
    if (readers == readers_.end() || readers->second[0] == groups_.size()) return false;
    const size_t reader = readers->second[0];
    if (groups_[reader].tile_fusion || drafts_[reader].has_contraction || drafts_[reader].is_sealed) {
      return false;
    }
    members.push_back(reader);
    return may_join(members);
  }

  bool may_join(const std::vector<size_t>& members) const {
    std::set<int> nodes;
    for (const size_t i : members) {
      if (std::ranges::any_of(groups_[i].outputs(), [](const Tensor& output) { return output->is_fence; })) {
        return false;
      }
      nodes.insert(groups_[i].nodes.begin(), groups_[i].nodes.end());
    }
    for (auto node = nodes.begin(); separation_ && node != nodes.end(); ++node) {
      if (std::any_of(nodes.begin(), node,
                      [&](int other) { return separation_(other, *node).has_value(); })) {
        return false;
      }
    }
    return true;
  }

  /// It needs no memory of the plan's if only the next part reads it.
  std::optional<Tensor> local_block(const Tensor& passed, const std::vector<Cut>& cuts) const {
    return readers_.at(stage_of(passed)).size() == 1 ? std::optional(block_of(passed, cuts)) : std::nullopt;
  }

  std::optional<TileFusion> as_attention(std::vector<size_t>& members) const {
    while (members.size() < 3) {
      const std::vector<Tensor> outputs = groups_[members.back()].outputs();
      const auto readers = outputs.size() == 1 ? readers_.find(stage_of(outputs[0])) : readers_.end();
      if (readers == readers_.end() || readers->second.size() != 1) return std::nullopt;
      const size_t reader = members.emplace_back(readers->second[0]);
      if (reader == groups_.size() || groups_[reader].tile_fusion || drafts_[reader].is_sealed) {
        return std::nullopt;
      }
    }
    if (drafts_[members[1]].has_contraction || !may_join(members)) return std::nullopt;
    return fuse_attention(groups_[members[0]], groups_[members[1]], groups_[members[2]]);
  }

  /// Cuts the batch axes and N, since each block of M would pack the same panels again.
  std::optional<TileFusion> as_matmul_then_reduction(std::vector<size_t>& members) const {
    const size_t i = members[0];
    const std::optional<Matmul> matmul = find_matmul(groups_[i]);
    if (!matmul || groups_[i].outer_writes.size() != 1 ||
        !try_to_add_reader(members, groups_[i].outer_writes[0].buffer)) {
      return std::nullopt;
    }
    const Draft& reader = drafts_[members[1]];
    if (groups_[members[1]].reductions.empty() ||
        std::ranges::any_of(extents_of(reader.reduction_axes), has_index)) {
      return std::nullopt;
    }
    // M = 1 has a variant of its own, which is worth more.
    if (matmul->m.size() == 1 && !extent_of(matmul->m[0]).is_constant()) return std::nullopt;

    const Tensor& passed = groups_[i].outer_writes[0].buffer;
    std::vector<Cut> cuts;
    std::optional<int> columns;
    TileFusion tile_fusion;
    for (int dimension = 0; dimension < passed.rank(); ++dimension) {
      const std::optional<Dim> axis = axis_along(drafts_[i], passed, dimension);
      if (!axis || !axis_along(reader, passed, dimension)) continue;
      if (axis == matmul->n) columns = dimension;
      if (std::ranges::count(matmul->batch, *axis) > 0) {
        tile_fusion.grid.push_back(cuts.emplace_back(cut_of(passed, dimension, 1)).block);
      }
    }
    if (const auto width =
            columns ? block_width(passed.shape()[*columns], product_of(extents_of(tile_fusion.grid)))
                    : std::nullopt) {
      tile_fusion.grid.push_back(cuts.emplace_back(cut_of(passed, *columns, *width)).block);
    }
    const Dim blocks = product_of(extents_of(tile_fusion.grid));
    if (proves_at_most(blocks, 1)) return std::nullopt;

    const std::optional<Tensor> local = local_block(passed, cuts);
    // A block that overflows L2 would gain nothing.
    const Dim block_bytes = block_of(passed, cuts).shape().element_count() * size_of(passed.dtype());
    if (proves_at_most(l2_bytes, block_bytes)) return std::nullopt;
    if (local) tile_fusion.scratch = {*local};
    tile_fusion.parts = {on_one_block(drafts_[i], passed, cuts, local),
                         on_one_block(reader, passed, cuts, local)};
    // The threads may be idle for an eighth of the time.
    tile_fusion.when = (8 * blocks) - (7 * run_time_threads() * ceil_div(blocks, run_time_threads()));
    // Another rule would add in another order, and the answer must not depend on the number of threads.
    if (!find_matmul(tile_fusion.parts[0]) ||
        classified(tile_fusion.parts[1]).pattern != classified(simplify_axes(groups_[members[1]])).pattern) {
      return std::nullopt;
    }
    return tile_fusion;
  }

  /// The first member writes what a scatter starts from. A block is a range of the destination.
  std::optional<TileFusion> as_scatter_with_maps(std::vector<size_t>& members) const {
    const size_t i = members[0];
    const Group& updates = groups_[i + 1];
    if (!updates.scatter_indices || updates.scatter_indices->empty()) return std::nullopt;
    const Tensor& passed = updates.inner_writes[0].buffer;
    members.push_back(i + 1);
    if (!axis_along(drafts_[i], passed, 0) || !may_join(members)) return std::nullopt;
    const bool takes_next =
        try_to_add_reader(members, passed) && drafts_[members[2]].reduction_axes.empty() &&
        groups_[members[2]].reductions.empty() && axis_along(drafts_[members[2]], passed, 0);
    members.resize(takes_next ? 3 : 2);

    // Each block passes over all the updates, with a branch that only long slices or a large destination
    // repay.
    constexpr int64_t points_per_block = 16384;
    constexpr int64_t points_per_branch = 32;     // That take as long as one that is mispredicted.
    constexpr int64_t fewest_rows_per_block = 4;  // Or the blocks would be uneven.
    const Dim& rows = passed.shape()[0];
    const Dim elements = passed.shape().element_count();
    const Dim slice = product_of(extents_of(updates.parallel_axes));
    const Dim update_count = product_of(extents_of(updates.reduction_axes));
    const Dim wanted =
        max(min(min(run_time_threads(), (elements + (slice * update_count)) / points_per_block),
                max(slice / points_per_branch, elements / (points_per_branch * update_count))),
            1);
    const Cut cut = cut_of(passed, 0, max(ceil_div(rows, wanted), 1));

    const std::optional<Tensor> local = takes_next ? local_block(passed, {cut}) : std::nullopt;
    TileFusion tile_fusion{.grid = {cut.block},
                           .parts = {on_one_block(drafts_[i], passed, {cut}, local),
                                     updates_to_one_block(drafts_[i + 1], cut, local)},
                           .when = max(1 - wanted, rows - (fewest_rows_per_block * wanted))};
    if (takes_next) tile_fusion.parts.push_back(on_one_block(drafts_[members[2]], passed, {cut}, local));
    if (local) tile_fusion.scratch = {*local};
    return tile_fusion;
  }

  const std::vector<Draft>& drafts_;
  std::vector<Group>& groups_;
  const Separation& separation_;
  // In order. A result has one past the last group.
  std::unordered_map<const Stage*, std::vector<size_t>> readers_;
};

}  // namespace

std::vector<Group> fuse_tiles(const std::vector<Draft>& drafts, std::vector<Group> groups,
                              const std::vector<Tensor>& results, const Separation& separation) {
  const std::vector<size_t> places = TileFuser(drafts, groups, results, separation).run();
  std::multimap<size_t, Group> ordered;
  for (size_t i = 0; i < groups.size(); ++i) ordered.emplace(places[i], std::move(groups[i]));
  std::ranges::move(ordered | std::views::values, groups.begin());
  return groups;
}

std::vector<FusedKernel> gather_kernels(std::vector<Group> groups) {
  std::vector<FusedKernel> kernels;
  for (auto first = groups.begin(); first != groups.end(); first += std::ssize(kernels.back().groups)) {
    const std::shared_ptr<const TileFusion> fusion = first->tile_fusion;
    // An assertion may have been put among them.
    const auto end = std::find_if(first, groups.end(),
                                  [&](const Group& next) { return !fusion || next.tile_fusion != fusion; });
    const bool is_whole = fusion && std::cmp_equal(end - first, fusion->group_count);
    FusedKernel& kernel = kernels.emplace_back(FusedKernel{{first, is_whole ? end : first + 1}});
    if (is_whole) kernel.tile_fusion = *fusion;
    for (Group& group : kernel.groups) group.tile_fusion = nullptr;
  }
  return kernels;
}

}  // namespace opsmith::detail
