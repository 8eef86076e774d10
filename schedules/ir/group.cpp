#include "opsmith/schedules/ir/group.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

namespace opsmith::detail {
namespace {

std::vector<Tensor> distinct(std::vector<Tensor> buffers) {
  std::unordered_set<const Stage*> seen;
  std::erase_if(buffers, [&](const Tensor& buffer) { return !seen.insert(stage_of(buffer)).second; });
  return buffers;
}

std::vector<Tensor> buffers_of_parts(const StepLoop& loop, std::vector<Tensor> (Group::*list)() const) {
  std::vector<Tensor> buffers;
  for (const Group& part : loop.all_parts()) std::ranges::copy((part.*list)(), std::back_inserter(buffers));
  std::erase_if(buffers, [&](const Tensor& buffer) {
    return std::ranges::count(loop.scratch, stage_of(buffer), stage_of) > 0;
  });
  return buffers;
}

}  // namespace

std::vector<Write> rewritten(std::vector<Write> writes, Rewriter& rewrite) {
  for (Write& write : writes) {
    write.offset = rewrite(write.offset);
    write.value = rewrite(write.value);
  }
  return writes;
}

std::vector<Expr> values_of(const std::vector<Write>& writes) {
  std::vector<Expr> values;
  values.reserve(writes.size());
  for (const Write& write : writes) values.push_back(write.value);
  return values;
}

std::vector<Expr> combined_values(const std::vector<Reduction>& reductions, std::span<const Expr> earlier,
                                  std::span<const Expr> later) {
  std::vector<Expr> values;
  while (values.size() < reductions.size()) {
    const size_t i = values.size();
    if (const std::shared_ptr<const Combiner>& combiner = reductions[i].combiner) {
      std::ranges::copy((*combiner)(earlier.subspan(i), later.subspan(i)), std::back_inserter(values));
    } else {
      values.push_back(make(reductions[i].combine, {earlier[i], later[i]}));
    }
  }
  return values;
}

Expr Reduction::identity(DType dtype) const {
  return combiner ? combiner->identity[component] : constant(identity_of(combine, dtype), dtype);
}

DType Reduction::long_total_dtype() const {
  return !combiner && combine == Op::add && value.dtype() == f32 ? f64 : value.dtype();
}

Tensor new_buffer(const std::string& name, DType dtype, const Dim& elements) {
  return make_tensor({.name = name, .dtype = dtype, .shape = {elements}});
}

std::vector<Expr> Group::values() const {
  std::vector<Expr> all = values_of(outer_writes);
  for (const Write& write : inner_writes) all.push_back(write.value);
  for (const Reduction& reduction : reductions) all.push_back(reduction.value);
  for (const CheckedIndex& checked : scatter_indices.value_or(std::vector<CheckedIndex>())) {
    all.push_back(checked.value);
  }
  for (const CheckedIndex& loaded : loaded_indices) all.push_back(loaded.value);
  return all;
}

bool Group::has_combiner() const {
  return std::ranges::any_of(reductions, [](const Reduction& each) { return each.combiner != nullptr; });
}

std::vector<Write> Group::writes() const {
  std::vector<Write> all = outer_writes;
  all.insert(all.end(), inner_writes.begin(), inner_writes.end());
  return all;
}

std::vector<Tensor> Group::inputs() const {
  if (routine) return {routine->buffers.begin(), routine->buffers.end() - 1};
  std::vector<Tensor> buffers =
      step_loop ? buffers_of_parts(*step_loop, &Group::inputs) : std::vector<Tensor>();
  std::vector<Expr> all = values();
  for (const Reduction& reduction : reductions | std::views::reverse) {
    all.insert(all.begin(), reduction.value);  // As a reader would meet them.
  }
  for (const Expr& node : loads_in(all)) {
    if (tensor_of(node)->as<Table>() == nullptr) buffers.push_back(tensor_of(node));
  }
  return distinct(buffers);
}

std::vector<Tensor> Group::outputs() const {
  if (routine) return {routine->buffers.back()};
  if (step_loop) return distinct(buffers_of_parts(*step_loop, &Group::outputs));
  std::vector<Tensor> buffers;
  for (const Write& write : writes()) buffers.push_back(write.buffer);
  return distinct(buffers);
}

Group rewritten(Group group, Rewriter& rewrite) {
  group.pattern = Pattern::unclassified;
  group.matmul = nullptr;
  for (Reduction& reduction : group.reductions) reduction.value = rewrite(reduction.value);
  group.outer_writes = rewritten(std::move(group.outer_writes), rewrite);
  group.inner_writes = rewritten(std::move(group.inner_writes), rewrite);
  if (group.scatter_indices) {
    for (CheckedIndex& checked : *group.scatter_indices) checked.value = rewrite(checked.value);
  }
  for (CheckedIndex& loaded : group.loaded_indices) loaded = {rewrite(loaded.index), rewrite(loaded.value)};
  if (group.threaded_axis) group.threaded_axis = rewrite(*group.threaded_axis);
  return with_parts_changed(std::move(group), [&](Group part) {
    for (Dim& axis : part.parallel_axes) axis = rewrite(axis);
    for (Dim& axis : part.reduction_axes) axis = rewrite(axis);
    return rewritten(std::move(part), rewrite);
  });
}

std::vector<Group> StepLoop::all_parts() const {
  std::vector<Group> all = before;
  all.insert(all.end(), step.begin(), step.end());
  all.insert(all.end(), after.begin(), after.end());
  return all;
}

Group with_parts_changed(Group group, const std::function<Group(Group)>& change) {
  if (!group.step_loop) return group;
  StepLoop loop = *group.step_loop;
  for (std::vector<Group>* parts : {&loop.before, &loop.step, &loop.after}) {
    for (Group& part : *parts) part = change(std::move(part));
  }
  group.step_loop = std::make_shared<const StepLoop>(std::move(loop));
  return group;
}

Group substituted(Group group, const Substitution& substitution) {
  Rewriter rewrite(substitution);
  group.reduction_axes = substitution(group.reduction_axes);
  return rewritten(std::move(group), rewrite);
}

std::vector<Group> TileFusion::all_parts() const {
  std::vector<Group> all = setup;
  all.insert(all.end(), parts.begin(), parts.end());
  return all;
}

Expr flat_load(const Expr& read) {
  const Tensor& tensor = tensor_of(read);
  Dim offset;
  std::optional<Expr> gathered;
  Dim stride = 1;
  for (int axis = tensor.rank(); axis-- > 0;) {
    const Expr& index = read->operands[axis];
    if (index->op == Op::size) {
      offset = offset + (index->size * stride);
    } else {
      const Expr step = stride == 1 ? index : index * stride;
      gathered = gathered ? *gathered + step : step;
    }
    stride = stride * tensor.shape()[axis];
  }
  return gathered ? detail::read(tensor, {offset, *gathered}) : load(tensor, offset);
}

Expr product_added(const Expr& a, const Expr& b, const Expr& sum) {
  return is_float(a.dtype()) ? make(Op::multiply_add, {a, b, sum}) : (a * b) + sum;
}

std::vector<Expr> loads_in(const std::vector<Expr>& values) {
  std::vector<Expr> nodes = post_order(values);
  std::erase_if(nodes, [](const Expr& node) { return node->op != Op::read || node->operands.empty(); });
  return nodes;
}

int cost_of(const std::vector<Expr>& values) {
  int cost = 0;
  for (const Expr& node : post_order(values)) cost += traits(node->op).cost;
  return cost;
}

int64_t most_bytes_gained(const std::vector<Expr>& values) {
  constexpr int64_t small_bytes = 1 << 16;
  constexpr int64_t table_bytes = 1 << 22;  // Sines and the like are faster read from L3 than worked out.
  const bool is_costly =
      std::ranges::any_of(post_order(values), [](const Expr& node) { return is_math_function(node->op); });
  return is_costly ? table_bytes : small_bytes;
}

}  // namespace opsmith::detail
