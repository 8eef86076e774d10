#include "opsmith/schedules/ir/group.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

namespace opsmith::detail {
namespace {

/// Every size and offset that the group's axes can occur in.
std::vector<Dim> dims_of(const Group& group) {
  std::vector<Dim> dims = extents_of(group.sweep);
  for (const Write& write : group.writes()) dims.push_back(write.offset);
  for (const Expr& node : post_order(group.values())) {
    if (node->op == Op::size) dims.push_back(node->size);
  }
  return dims;
}

using AxisList = std::vector<Dim> Group::*;

void merge_axes(Group& group, AxisList list) {
  for (size_t i = (group.*list).size(); i-- > 1;) {
    const Dim outer = (group.*list)[i - 1];
    const Dim inner = (group.*list)[i];
    if (group.parallel == outer || group.parallel == inner) continue;
    const Dim both = new_index(list == &Group::rows ? "i" : "k", extent_of(outer) * extent_of(inner));
    const Substitution merge({outer, inner}, {0, both});
    const Substitution unmerge({both}, {(outer * extent_of(inner)) + inner});
    if (!std::ranges::all_of(dims_of(group), [&](const Dim& dim) { return unmerge(merge(dim)) == dim; })) {
      continue;
    }
    (group.*list)[i - 1] = both;
    (group.*list).erase((group.*list).begin() + static_cast<ptrdiff_t>(i));
    group = substituted(std::move(group), merge);
  }
}

std::vector<Tensor> distinct(std::vector<Tensor> buffers) {
  std::unordered_set<const Stage*> seen;
  std::erase_if(buffers, [&](const Tensor& buffer) { return !seen.insert(stage_of(buffer)).second; });
  return buffers;
}

void split_axes(Group& group, AxisList list) {
  for (size_t i = 0; i < (group.*list).size();) {
    const Dim axis = (group.*list)[i];
    const std::optional<Dim> divisor = divisor_of(axis, dims_of(group));
    if (!divisor || group.parallel == axis) {
      ++i;
      continue;
    }
    const Dim outer = new_index("i", divide_terms(extent_of(axis), *divisor).first);
    const Dim inner = new_index("i", *divisor);
    (group.*list)[i] = inner;
    (group.*list).insert((group.*list).begin() + static_cast<ptrdiff_t>(i), outer);
    group = substituted(std::move(group), {{axis}, {(outer * *divisor) + inner}});
  }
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

Tensor new_buffer(const std::string& name, DType dtype, const Dim& elements) {
  return make_tensor({.name = name, .dtype = dtype, .shape = {elements}});
}

std::vector<Expr> Group::values() const {
  std::vector<Expr> all = values_of(row_writes);
  for (const Write& write : point_writes) all.push_back(write.value);
  for (const Fold& fold : folds) all.push_back(fold.value);
  for (const Choice& choice : choices.value_or(std::vector<Choice>())) all.push_back(choice.value);
  return all;
}

std::vector<Write> Group::writes() const {
  std::vector<Write> all = row_writes;
  all.insert(all.end(), point_writes.begin(), point_writes.end());
  return all;
}

std::vector<Tensor> Group::inputs() const {
  if (routine) return {routine->buffers.begin(), routine->buffers.end() - 1};
  std::vector<Tensor> buffers;
  std::vector<Expr> all = values();
  for (const Fold& fold : folds | std::views::reverse) {
    all.insert(all.begin(), fold.value);  // As a reader would meet them.
  }
  for (const Expr& node : loads_in(all)) buffers.push_back(tensor_of(node));
  return distinct(buffers);
}

std::vector<Tensor> Group::outputs() const {
  if (routine) return {routine->buffers.back()};
  std::vector<Tensor> buffers;
  for (const Write& write : writes()) buffers.push_back(write.buffer);
  return distinct(buffers);
}

Group rewritten(Group group, Rewriter& rewrite) {
  for (Fold& fold : group.folds) fold.value = rewrite(fold.value);
  group.row_writes = rewritten(std::move(group.row_writes), rewrite);
  group.point_writes = rewritten(std::move(group.point_writes), rewrite);
  if (group.choices) {
    for (Choice& choice : *group.choices) choice.value = rewrite(choice.value);
  }
  if (group.parallel) group.parallel = rewrite(*group.parallel);
  return group;
}

Group substituted(Group group, const Substitution& substitution) {
  Rewriter rewrite(substitution);
  group.sweep = substitution(group.sweep);
  return rewritten(std::move(group), rewrite);
}

std::optional<Dim> divisor_of(const Dim& axis, const std::vector<Dim>& dims) {
  std::optional<Dim> divisor;
  for (const Dim& dim : dims) {
    for_each_atom(dim, [&](const AtomPtr& atom) {
      if (atom->kind != Atom::Kind::quotient || atom->a != axis || has_index(atom->b)) return;
      if (divide_terms(extent_of(axis), atom->b).second == 0) divisor = atom->b;
    });
  }
  return divisor;
}

Group simplify_axes(Group group) {
  for (const AxisList list : {&Group::rows, &Group::sweep}) {
    merge_axes(group, list);
    split_axes(group, list);
    merge_axes(group, list);
  }
  return group;
}

std::vector<Group> Sequence::all_parts() const {
  std::vector<Group> all = setup;
  all.insert(all.end(), parts.begin(), parts.end());
  return all;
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

}  // namespace opsmith::detail
