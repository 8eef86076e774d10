#include "opsmith/schedules/tiles/dataflow.h"

#include <algorithm>
#include <unordered_set>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/cost.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/patterns.h"
#include "opsmith/schedules/analysis/stencils.h"

namespace opsmith::detail {
namespace {

constexpr size_t most_reads = 64;  // The search compares each with each.

Store store_of(const Draft& draft, const Member& member) {
  Store store{member.stage};
  for (int dimension = 0; dimension < member.stage.rank(); ++dimension) {
    const Dim& index = member.indices[dimension];
    const std::vector<Dim> used = used_by(index, draft.parallel_axes);
    const std::optional<std::vector<Dim>> digits = decode_offset(index, used);
    Store::Index& own = store.indices.emplace_back();
    own.has_digits = digits && count_of(used) == member.stage.shape()[dimension];
    for (const Dim& axis : digits.value_or(used)) {
      own.axes.push_back(std::ranges::find(draft.parallel_axes, axis) - draft.parallel_axes.begin());
    }
  }
  return store;
}

/// A size that a matmul sums along is no batch.
Batches batches_among(const std::vector<Group>& groups) {
  Batches batches;
  for (const Group& group : groups) {
    for (const Tensor& input : group.inputs()) note_batch(input, batches);
  }
  for (const Group& group : groups) {
    if (!find_matmul(group)) continue;
    for (const std::string& symbol : count_of(group.reduction_axes).symbols()) batches.erase(symbol);
  }
  return batches;
}

Work work_of(const Draft& draft, const Group& group, const Batches& batches) {
  Work work{.cost = arithmetic_cost(group, batches),
            .pattern = classified(simplify_axes(group)).pattern,
            .matmul = find_matmul(group)};
  std::unordered_set<const Stage*> own;
  for (const Member& member : draft.members) own.insert(stage_of(member.stage));
  for (const Member& member : draft.members) {
    if (member.role == Member::Role::stored) work.stores.push_back(store_of(draft, member));
    for (const Expr& node : post_order(member.formulas)) {
      if (node->op == Op::read && !own.contains(stage_of(tensor_of(node)))) work.reads.push_back(node);
    }
  }
  if (const std::optional<Stencil> stencil = find_stencil(group)) work.filters = stencil->filters;
  const auto stands_alone = [](const Store& store) {
    const Tensor& stage = store.tensor;
    return stage->is_fence || stage->failure || stage->kept != 0 || stage->as<Scatter>() != nullptr;
  };
  work.may_be_part = !group.routine && !group.is_sequential() && !draft.is_winograd &&
                     std::ranges::none_of(work.stores, stands_alone) && !has_index(count_of(draft.axes())) &&
                     work.reads.size() <= most_reads;
  return work;
}

}  // namespace

Dataflow::Dataflow(const std::vector<Draft>& drafts, const std::vector<Group>& groups,
                   const std::vector<Tensor>& results, const std::vector<Tensor>& constants,
                   const Separation& separation, bool is_for_gpu)
    : is_for_gpu_(is_for_gpu),
      drafts_(drafts),
      groups_(groups),
      separation_(separation),
      batches_(batches_among(groups)) {
  for (const Tensor& tensor : constants) constants_.insert(stage_of(tensor));
  for (size_t i = 0; i < drafts.size(); ++i) {
    Work& work = works_.emplace_back(work_of(drafts[i], groups[i], batches_));
    bool is_known = count_of(drafts[i].axes()).is_constant();
    for (const Tensor& input : groups[i].inputs()) {
      is_known &= is_constant(input);
      if (!groups[i].scatter_indices || !input.is(groups[i].inner_writes[0].buffer)) {
        readers_[stage_of(input)].push_back(i);
      }
    }
    if (const Expr b = work.matmul ? main_load(work.matmul->b) : 0; b->op == Op::read) {
      work.multiplies_activations = !is_constant(tensor_of(b));
    }
    work.may_be_part &= !is_known || constants.empty();  // It should run at compile time.
    for (const Tensor& output : groups[i].outputs()) {
      if (is_known) constants_.insert(stage_of(output));
      if (output->as<Join>() == nullptr && output->as<Scatter>() == nullptr) writers_[stage_of(output)] = i;
    }
  }
  for (const Tensor& result : results) readers_[stage_of(result)].push_back(drafts.size());
}

std::span<const size_t> Dataflow::readers_of(const Tensor& tensor) const {
  const auto found = readers_.find(stage_of(tensor));
  return found != readers_.end() ? found->second : std::span<const size_t>();
}

std::optional<size_t> Dataflow::writer_of(const Tensor& tensor) const {
  const auto found = writers_.find(stage_of(tensor));
  return found != writers_.end() ? std::optional(found->second) : std::nullopt;
}

bool Dataflow::may_join(size_t a, size_t b) const {
  if (!separation_) return true;
  std::set<int> nodes(groups_[a].nodes.begin(), groups_[a].nodes.end());
  nodes.insert(groups_[b].nodes.begin(), groups_[b].nodes.end());
  for (auto node = nodes.begin(); node != nodes.end(); ++node) {
    if (std::any_of(nodes.begin(), node, [&](int other) { return separation_(other, *node).has_value(); })) {
      return false;
    }
  }
  return true;
}

}  // namespace opsmith::detail
