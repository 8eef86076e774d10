#include "opsmith/schedules/fusion/draft.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "opsmith/base/text.h"
#include "opsmith/schedules/fusion/routine_calls.h"

namespace opsmith::detail {
namespace {

void add_update(Group& group, const Member& member, const std::vector<Expr>& formulas) {
  const Tensor& stage = member.stage;
  std::vector<CheckedIndex>& scatter_indices = group.scatter_indices.emplace();
  std::vector<Dim> indices = member.indices;
  for (size_t axis = 0; axis + 1 < formulas.size(); ++axis) {
    scatter_indices.push_back({new_index("at", stage.shape()[axis]), formulas[axis]});
    indices.insert(indices.begin() + static_cast<ptrdiff_t>(axis), scatter_indices.back().index);
  }
  const Dim offset = flatten(indices, stage.shape());
  const std::optional<Op>& combine = stage->as<Scatter>()->combine;
  group.inner_writes = {
      {stage, offset, combine ? make(*combine, {load(stage, offset), formulas.back()}) : formulas.back()}};
}

/// `formulas` are its terms, and then the values of its loaded indices.
void add_tuple(Group& group, const GeneralReduce& reduce, const std::vector<Expr>& formulas) {
  for (size_t i = 0; i < reduce.terms.size(); ++i) {
    group.reductions.push_back({.combine = reduce.combine,
                                .value = formulas[i],
                                .total = new_total(formulas[i].dtype()),
                                .combiner = reduce.combiner,
                                .component = i});
  }
  for (size_t i = 0; i < reduce.loaded.size(); ++i) {
    group.loaded_indices.push_back({reduce.loaded[i].index, formulas[reduce.terms.size() + i]});
  }
}

bool contains(const std::vector<Dim>& list, const Dim& item) { return std::ranges::count(list, item) > 0; }

/// Whether `coarse` is `fine` with some neighbours merged.
bool merges_to(const std::vector<Dim>& fine, const std::vector<Dim>& coarse) {
  auto next = fine.begin();
  for (const Dim& extent : coarse) {
    Dim merged = 1;
    while (merged != extent && next != fine.end()) merged = merged * *next++;
    if (merged != extent) return false;
  }
  return next == fine.end();
}

bool is_reshape(const std::vector<Dim>& a, const std::vector<Dim>& b) {
  return a == b || (std::ranges::none_of(a, has_index) && (merges_to(a, b) || merges_to(b, a)));
}

}  // namespace

std::vector<Dim> Draft::axes() const {
  std::vector<Dim> all = parallel_axes;
  all.insert(all.end(), reduction_axes.begin(), reduction_axes.end());
  return all;
}

std::vector<Dim> paired(std::vector<Dim> own, const std::vector<Dim>& axes) {
  auto next = axes.begin();
  for (Dim& index : own) index = extent_of(index) == 1 ? 0 : *next++;
  return own;
}

std::optional<std::vector<Dim>> plain_axes(const Draft& draft, const Tensor& stage,
                                           const std::vector<Dim>& indices) {
  std::vector<Dim> used = draft.axes();
  std::erase_if(used, [&](const Dim& axis) {
    return std::ranges::none_of(indices, [&](const Dim& index) { return depends_on(index, axis); });
  });
  if (count_of(used) != stage.shape().element_count()) return std::nullopt;
  return decode_offset(flatten(indices, stage.shape()), used);
}

bool try_to_reduce_over(Draft& draft, const std::vector<Dim>& parallel_axes,
                        const std::vector<Dim>& extents) {
  if (!draft.reduction_axes.empty()) {
    return std::ranges::is_permutation(parallel_axes, draft.parallel_axes) &&
           is_reshape(extents_of(draft.reduction_axes), extents);
  }
  std::vector<Dim> rest = draft.parallel_axes;
  std::erase_if(rest, [&](const Dim& axis) { return contains(parallel_axes, axis); });
  if (!rest.empty() && !is_reshape(extents_of(rest), extents)) return false;
  std::erase_if(draft.parallel_axes, [&](const Dim& axis) { return contains(rest, axis); });
  draft.reduction_axes = rest.empty() ? new_indices(extents, "k") : rest;
  return true;
}

std::vector<Dim> reduction_point(const Draft& draft, const std::vector<Dim>& axes) {
  const std::vector<Dim> extents = extents_of(without_units(axes));
  if (extents.size() == draft.reduction_axes.size()) return paired(axes, draft.reduction_axes);
  return paired(axes, unflatten(flatten(draft.reduction_axes, extents_of(draft.reduction_axes)), extents));
}

std::optional<Substitution> try_to_split(Draft& draft, const std::vector<Dim>& indices) {
  if (draft.is_sealed || !draft.pixel_axes.empty() ||
      std::ranges::any_of(extents_of(draft.reduction_axes), has_index)) {
    return std::nullopt;
  }
  for (auto axis = draft.parallel_axes.begin(); axis != draft.parallel_axes.end(); ++axis) {
    const std::optional<Dim> divisor = divisor_of(*axis, indices);
    if (!divisor || *divisor == extent_of(*axis)) continue;
    const Dim outer = new_index("i", divide_terms(extent_of(*axis), *divisor).first);
    const Dim inner = new_index("i", *divisor);
    Substitution split({*axis}, {(outer * *divisor) + inner});
    *axis = inner;
    draft.parallel_axes.insert(axis, outer);
    Rewriter rewrite(split);
    for (Member& member : draft.members) {
      member.indices = split(member.indices);
      for (Expr& formula : member.formulas) formula = rewrite(formula);
    }
    return split;
  }
  return std::nullopt;
}

Group finish(const Draft& draft) {
  if (draft.finished) return *draft.finished;
  Group group{.parallel_axes = draft.parallel_axes,
              .reduction_axes = draft.reduction_axes,
              .is_stencil = !draft.pixel_axes.empty(),
              .nodes = {draft.nodes.begin(), draft.nodes.end()}};
  std::map<std::pair<const Stage*, std::string>, Expr> values;
  std::map<std::pair<const Stage*, std::string>, size_t> first_of_tuple;  // Among the reductions.
  const auto resolve = [&](const Expr& node) {
    if (node->op != Op::read) return node;
    const std::optional<std::vector<Dim>> indices = site_indices(node);
    if (!indices) return flat_load(node);
    const auto key = std::pair(stage_of(tensor_of(node)), joined(*indices));
    const auto found = values.find(key);
    return found != values.end() ? found->second : values.emplace(key, flat_load(node)).first->second;
  };

  for (const Member& member : draft.members | std::views::reverse) {
    const auto& [stage, indices, role, unresolved, reason] = member;
    if (role != Member::Role::inlined) group.reasons.emplace_back(stage, reason);
    group.packs_weights |= stage->weight_layout.is_prepacked;
    if (role == Member::Role::routine) {
      group.routine = call_for(stage);
      continue;
    }
    std::vector<Expr> formulas = unresolved;
    for (Expr& formula : formulas) formula = Rewriter({}, resolve)(formula);
    if (role == Member::Role::update) {
      add_update(group, member, formulas);
      continue;
    }
    if (const auto* tuple = stage->as<GeneralReduce>()) {
      first_of_tuple[{stage_of(stage), joined(indices)}] = group.reductions.size();
      add_tuple(group, *tuple, formulas);
      continue;
    }
    Expr value = formulas.back();
    if (const auto* component = stage->as<Component>()) {
      const std::vector<Dim> place = static_indices(unresolved[0]).value_or(std::vector<Dim>());
      const size_t first = first_of_tuple.at({stage_of(tensor_of(component->value)), joined(place)});
      value = group.reductions[first + component->number].total;
    }
    const Reduce* reduce = stage->reduction();
    const auto* scan = stage->as<Scan>();
    if (reduce != nullptr || (scan != nullptr && stage.shape()[scan->axis] != 1)) {
      group.reductions.push_back({reduce != nullptr ? reduce->combine : scan->combine, value,
                                  new_total(stage.dtype()),
                                  /*is_scan=*/scan != nullptr});
      value = group.reductions.back().total;
    }
    values.emplace(std::pair(stage_of(stage), joined(indices)), value);
    if (role != Member::Role::stored) continue;
    const Dim offset = flatten(indices, stage.shape());
    const bool per_point = !draft.reduction_axes.empty() && depends_on(offset, draft.reduction_axes[0]);
    (per_point ? group.inner_writes : group.outer_writes).push_back({stage, offset, value});
  }
  return group;
}

}  // namespace opsmith::detail
