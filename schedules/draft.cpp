#include "opsmith/schedules/draft.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

Expr flat_load(const Expr& node) {
  const Tensor& tensor = tensor_of(node);
  Dim offset;
  std::optional<Expr> gathered;
  Dim stride = 1;
  for (int axis = tensor.rank(); axis-- > 0;) {
    const Expr& index = node->operands[axis];
    if (index->op == Op::size) {
      offset = offset + (index->size * stride);
    } else {
      const Expr step = stride == 1 ? index : index * stride;
      gathered = gathered ? *gathered + step : step;
    }
    stride = stride * tensor.shape()[axis];
  }
  return gathered ? read(tensor, {offset, *gathered}) : load(tensor, offset);
}

RoutineCall sort_call(const Tensor& positions) {
  const Tensor& keys = tensor_of(positions->value());
  const Dim& length = keys.shape().back();
  const Dim rows = product_of({keys.shape().begin(), keys.shape().end() - 1});
  const Dim rows_per_task = max(2048 / length, 1);
  return {.name = formatted("opsmith.sort_{}", keys.dtype()),
          .buffers = {keys, positions},
          .sizes = {rows, length, positions.shape().back(), rows_per_task},
          .tasks = ceil_div(rows, rows_per_task),
          .scratch_bytes = 4 * size_of(keys.dtype()) * length};
}

void add_update(Group& group, const Member& member, const std::vector<Expr>& formulas) {
  const Tensor& stage = member.stage;
  std::vector<Choice>& choices = group.choices.emplace();
  std::vector<Dim> indices = member.indices;
  for (size_t axis = 0; axis + 1 < formulas.size(); ++axis) {
    choices.push_back({new_index("at", stage.shape()[axis]), formulas[axis]});
    indices.insert(indices.begin() + static_cast<ptrdiff_t>(axis), choices.back().index);
  }
  const Dim offset = flatten(indices, stage.shape());
  const std::optional<Op>& combine = stage->as<Scatter>()->combine;
  group.point_writes = {
      {stage, offset, combine ? make(*combine, {load(stage, offset), formulas.back()}) : formulas.back()}};
}

}  // namespace

Group finish(const Draft& draft) {
  Group group{.rows = draft.rows, .sweep = draft.sweep};
  std::map<std::pair<const Stage*, std::string>, Expr> values;
  const auto resolve = [&](const Expr& node) {
    if (node->op != Op::read) return node;
    const std::optional<std::vector<Dim>> indices = site_indices(node);
    if (!indices) return flat_load(node);
    const auto key = std::pair(stage_of(tensor_of(node)), joined(*indices));
    const auto found = values.find(key);
    return found != values.end() ? found->second : values.emplace(key, flat_load(node)).first->second;
  };

  for (const Member& member : draft.members | std::views::reverse) {
    const auto& [stage, indices, role, unresolved] = member;
    if (role == Member::Role::sort) return {.routine = sort_call(stage)};
    std::vector<Expr> formulas = unresolved;
    for (Expr& formula : formulas) formula = Rewriter({}, resolve)(formula);
    if (role == Member::Role::update) {
      add_update(group, member, formulas);
      continue;
    }
    Expr value = formulas.back();
    const Reduce* reduce = stage->reduction();
    const auto* scan = stage->as<Scan>();
    if (reduce != nullptr || (scan != nullptr && stage.shape()[scan->axis] != 1)) {
      group.folds.push_back({reduce != nullptr ? reduce->combine : scan->combine, value,
                             read(new_buffer("total", stage.dtype(), 1), {}),
                             /*is_running=*/scan != nullptr});
      value = group.folds.back().total;
    }
    values.emplace(std::pair(stage_of(stage), joined(indices)), value);
    if (role != Member::Role::stored) continue;
    const bool per_point = !draft.sweep.empty() && std::ranges::count(indices, draft.sweep[0]) > 0;
    (per_point ? group.point_writes : group.row_writes)
        .push_back({stage, flatten(indices, stage.shape()), value});
  }
  return group;
}

}  // namespace opsmith::detail
