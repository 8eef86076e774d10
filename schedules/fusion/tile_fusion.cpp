#include "opsmith/schedules/fusion/tile_fusion.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "opsmith/base/text.h"
#include "opsmith/schedules/fusion/attention.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/cpu/rules.h"

namespace opsmith::detail {
namespace {

Dim threads() { return max(Dim(thread_count_symbol), 1); }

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

/// The row of the draft that runs along a whole dimension of `tensor`, wherever the draft touches it.
std::optional<Dim> row_along(const Draft& draft, const Tensor& tensor, int dimension) {
  const auto places = places_of(draft, tensor);
  if (!places || places->empty()) return std::nullopt;
  const Dim& row = places->front()[dimension];
  const bool is_everywhere =
      std::ranges::all_of(*places, [&](const std::vector<Dim>& place) { return place[dimension] == row; });
  return is_everywhere && std::ranges::count(draft.rows, row) > 0 &&
                 extent_of(row) == tensor.shape()[dimension]
             ? std::optional(row)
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
    const Dim row = row_along(draft, passed, cut.dimension).value_or(0);
    const bool is_even = cut.size * extent_of(cut.block) == extent_of(row);
    const Dim within =
        cut.size == 1 ? 0 : new_index("i", is_even ? cut.size : min(cut.size, extent_of(row) - cut.first()));
    to_block.set(row, cut.first() + within);
    std::ranges::replace(draft.rows, row, within);
    std::erase(draft.rows, Dim(0));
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
  std::vector<Choice> choices = group.choices.value_or(std::vector<Choice>());
  const Dim whole = choices[0].index;
  choices[0] = {new_index("at", local ? cut.size : min(cut.size, extent_of(whole) - cut.first())),
                choices[0].value - cut.first()};
  group.choices = choices;
  return simplify_axes(substituted(group, {{whole}, {(local ? 0 : cut.first()) + choices[0].index}}));
}

std::string rule_for(const Group& group) {
  Knobs defaults;
  return schedule_group(group, machine_for(Target::x86_64_v3), defaults).rule;
}

/// As wide as still leaves a few blocks to share out. Anything narrower would starve the register tile.
std::optional<int64_t> block_width(const Dim& columns, const Dim& batches) {
  std::optional<int64_t> best;
  for (const int64_t width : {16, 32, 64}) {
    if (columns.is_constant() && proves_multiple(columns, width) &&
        (!best || proves_at_most(4, batches * columns / width))) {
      best = width;
    }
  }
  return best;
}

class SequenceFinder {
 public:
  SequenceFinder(const std::vector<Draft>& drafts, std::vector<Group>& groups,
                 const std::vector<Tensor>& results, const Separation& separation)
      : drafts_(drafts), groups_(groups), separation_(separation) {
    for (size_t i = 0; i < groups.size(); ++i) {
      for (const Tensor& input : groups[i].inputs()) {
        if (!groups[i].choices || !input.is(groups[i].point_writes[0].buffer)) {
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
      if (groups_[i].sequence || drafts_[i].copies_its_image) continue;
      std::optional<Sequence> found =
          drafts_[i].has_contraction ? between_contractions(members) : round_scatter(members);
      if (!found && drafts_[i].has_contraction) found = after_contraction(members = {i});
      if (!found) continue;
      found->group_count = members.size();
      const auto sequence = std::make_shared<const Sequence>(*found);
      for (const size_t member : members) {
        groups_[member].sequence = sequence;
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
    if (groups_[reader].sequence || drafts_[reader].has_contraction || drafts_[reader].is_sealed) {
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

  /// It needs no memory of the plan's if only the sequence reads it.
  std::optional<Tensor> local_block(const Tensor& passed, const std::vector<Cut>& cuts) const {
    return readers_.at(stage_of(passed)).size() == 1 ? std::optional(block_of(passed, cuts)) : std::nullopt;
  }

  std::optional<Sequence> between_contractions(std::vector<size_t>& members) const {
    while (members.size() < 3) {
      const std::vector<Tensor> outputs = groups_[members.back()].outputs();
      const auto readers = outputs.size() == 1 ? readers_.find(stage_of(outputs[0])) : readers_.end();
      if (readers == readers_.end() || readers->second.size() != 1) return std::nullopt;
      const size_t reader = members.emplace_back(readers->second[0]);
      if (reader == groups_.size() || groups_[reader].sequence || drafts_[reader].is_sealed) {
        return std::nullopt;
      }
    }
    if (drafts_[members[1]].has_contraction || !may_join(members)) return std::nullopt;
    return attention_sequence(groups_[members[0]], groups_[members[1]], groups_[members[2]]);
  }

  /// Cuts the batch axes and the columns, since each block of lines would pack the same panels again.
  std::optional<Sequence> after_contraction(std::vector<size_t>& members) const {
    const size_t i = members[0];
    const std::optional<Roles> roles = contraction_roles(groups_[i]);
    if (!roles || groups_[i].row_writes.size() != 1 ||
        !try_to_add_reader(members, groups_[i].row_writes[0].buffer)) {
      return std::nullopt;
    }
    const Draft& reader = drafts_[members[1]];
    if (groups_[members[1]].folds.empty() || std::ranges::any_of(extents_of(reader.sweep), has_index)) {
      return std::nullopt;
    }
    // One line has a variant of its own, which is worth more.
    if (roles->lines.size() == 1 && !extent_of(roles->lines[0]).is_constant()) return std::nullopt;

    const Tensor& passed = groups_[i].row_writes[0].buffer;
    std::vector<Cut> cuts;
    std::optional<int> columns;
    Sequence sequence;
    for (int dimension = 0; dimension < passed.rank(); ++dimension) {
      const std::optional<Dim> row = row_along(drafts_[i], passed, dimension);
      if (!row || !row_along(reader, passed, dimension)) continue;
      if (row == roles->column) columns = dimension;
      if (std::ranges::count(roles->batch, *row) > 0) {
        sequence.grid.push_back(cuts.emplace_back(cut_of(passed, dimension, 1)).block);
      }
    }
    if (const auto width = columns
                               ? block_width(passed.shape()[*columns], product_of(extents_of(sequence.grid)))
                               : std::nullopt) {
      sequence.grid.push_back(cuts.emplace_back(cut_of(passed, *columns, *width)).block);
    }
    const Dim blocks = product_of(extents_of(sequence.grid));
    if (proves_at_most(blocks, 1)) return std::nullopt;

    const std::optional<Tensor> local = local_block(passed, cuts);
    // A block that overflows the cache would gain nothing.
    const Dim block_bytes = block_of(passed, cuts).shape().element_count() * size_of(passed.dtype());
    if (proves_at_most(machine_for(Target::x86_64_v3).l2_bytes, block_bytes)) return std::nullopt;
    if (local) sequence.scratch = {*local};
    sequence.parts = {on_one_block(drafts_[i], passed, cuts, local),
                      on_one_block(reader, passed, cuts, local)};
    // The threads may be idle for an eighth of the time.
    sequence.when = (8 * blocks) - (7 * threads() * ceil_div(blocks, threads()));
    // Another rule would add in another order, and the answer must not depend on the number of threads.
    if (!contraction_roles(sequence.parts[0]) ||
        rule_for(sequence.parts[1]) != rule_for(simplify_axes(groups_[members[1]]))) {
      return std::nullopt;
    }
    return sequence;
  }

  /// The first member writes what a scatter starts from. A block is a range of the destination.
  std::optional<Sequence> round_scatter(std::vector<size_t>& members) const {
    const size_t i = members[0];
    const Group& updates = groups_[i + 1];
    if (!updates.choices || updates.choices->empty()) return std::nullopt;
    const Tensor& passed = updates.point_writes[0].buffer;
    members.push_back(i + 1);
    if (!row_along(drafts_[i], passed, 0) || !may_join(members)) return std::nullopt;
    const bool takes_next = try_to_add_reader(members, passed) && drafts_[members[2]].sweep.empty() &&
                            groups_[members[2]].folds.empty() && row_along(drafts_[members[2]], passed, 0);
    members.resize(takes_next ? 3 : 2);

    // Each block passes over all the updates, with a branch that only long slices or a large destination
    // repay.
    constexpr int64_t points_per_block = 16384;
    const Dim& rows = passed.shape()[0];
    const Dim elements = passed.shape().element_count();
    const Dim slice = product_of(extents_of(updates.rows));
    const Dim turns = product_of(extents_of(updates.sweep));
    const Dim wanted = max(min(min(threads(), (elements + (slice * turns)) / points_per_block),
                               max(slice / 32, elements / (32 * turns))),
                           1);
    const Cut cut = cut_of(passed, 0, max(ceil_div(rows, wanted), 1));

    const std::optional<Tensor> local = takes_next ? local_block(passed, {cut}) : std::nullopt;
    Sequence sequence{.grid = {cut.block},
                      .parts = {on_one_block(drafts_[i], passed, {cut}, local),
                                updates_to_one_block(drafts_[i + 1], cut, local)},
                      .when = max(1 - wanted, rows - (4 * wanted))};
    if (takes_next) sequence.parts.push_back(on_one_block(drafts_[members[2]], passed, {cut}, local));
    if (local) sequence.scratch = {*local};
    return sequence;
  }

  const std::vector<Draft>& drafts_;
  std::vector<Group>& groups_;
  const Separation& separation_;
  std::unordered_map<const Stage*, std::vector<size_t>>
      readers_;  // In order. A result has one past the last group.
};

}  // namespace

void find_sequences(const std::vector<Draft>& drafts, std::vector<Group>& groups,
                    const std::vector<Tensor>& results, const Separation& separation) {
  const std::vector<size_t> places = SequenceFinder(drafts, groups, results, separation).run();
  std::multimap<size_t, Group> ordered;
  for (size_t i = 0; i < groups.size(); ++i) ordered.emplace(places[i], std::move(groups[i]));
  std::ranges::move(ordered | std::views::values, groups.begin());
}

std::vector<std::vector<Group>> gather_sequences(std::vector<Group> groups) {
  std::vector<std::vector<Group>> launches;
  for (auto group = groups.begin(); group != groups.end(); group += std::ssize(launches.back())) {
    // A check on data may have been put among them.
    const auto end = std::find_if(group, groups.end(), [&](const Group& next) {
      return !next.sequence || next.sequence != group->sequence;
    });
    const bool is_whole =
        group->sequence && end - group == static_cast<ptrdiff_t>(group->sequence->group_count);
    if (!is_whole) group->sequence = nullptr;
    launches.emplace_back(group, is_whole ? end : group + 1);
  }
  return launches;
}

std::vector<LoopNest> schedule_sequence(const Sequence& sequence, const std::vector<Group>& groups,
                                        const Machine& machine, Knobs& knobs) {
  LoopNest together{.grid = sequence.grid, .scratch = sequence.scratch, .when = sequence.when};
  std::vector<std::string> rules;
  const auto body_of = [&](const std::vector<Group>& parts) {
    Body body;
    for (const Group& part : parts) {
      const std::optional<Roles> roles = contraction_roles(part);
      Machine one_thread = machine;
      one_thread.threads = 1;
      one_thread.has_panels_in_cache =
          roles && roles->is_in_panels &&
          std::ranges::count(sequence.scratch, stage_of(tensor_of(main_load(roles->packed))), stage_of) > 0;
      Knobs defaults;
      const LoopNest own = schedule_group(part, one_thread, roles && !part.is_guard ? knobs : defaults);
      rules.push_back(own.rule);
      Body whole = nest(own.grid, own.body);
      if (const std::optional<Condition>& condition = part.condition) {
        whole = {Loop{condition->index, {Fork{new_index("lane", 1), condition->holds, whole, {}}}}};
      }
      body = body + whole;
      std::ranges::copy(own.scratch, std::back_inserter(together.scratch));
      std::ranges::copy(own.registers, std::back_inserter(together.registers));
      std::ranges::copy(own.named_sizes, std::back_inserter(together.named_sizes));
    }
    return body;
  };
  together.body = body_of(sequence.setup);
  together.body = together.body + nest(sequence.turns, body_of(sequence.parts));
  together.rule =
      !sequence.rule.empty() ? sequence.rule : formatted("{}, block by block", joined(rules, " then "));
  std::vector<LoopNest> variants = {together};
  if (proves_nonnegative(sequence.when)) return variants;
  if (sequence.otherwise) {
    Knobs defaults;
    return {together, schedule_sequence(*sequence.otherwise, groups, machine, defaults)[0]};
  }
  for (const Group& group : groups) {
    Knobs defaults;
    variants.push_back(schedule_group(group, machine, contraction_roles(group) ? knobs : defaults));
    variants.back().continues = &group != &groups.back();
  }
  return variants;
}

}  // namespace opsmith::detail
