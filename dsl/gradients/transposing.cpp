#include "opsmith/dsl/gradients/transposing.h"

#include "opsmith/dsl/gradients/index_equations.h"
#include "opsmith/dsl/gradients/ragged.h"

namespace opsmith::detail {
namespace {

/// Whether `goal` is not negative where none of the facts is.
bool follows_from(const std::vector<Dim>& facts, const Dim& goal) {
  if (std::ranges::any_of(facts, [&](const Dim& fact) { return proves_at_most(fact, goal); })) return true;
  for (const Term& term : terms(goal)) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() > 1 || atom.kind != Atom::Kind::quotient || !atom.has_index ||
        !atom.b.is_constant() || std::abs(term.coefficient) != 1) {
      continue;
    }
    const Dim rest = atom.b * (goal - (term.coefficient * as_dim(term.factors[0])));
    return follows_from(facts, term.coefficient > 0 ? rest + atom.a : rest + atom.b - 1 - atom.a);
  }
  return false;
}

/// The operand of a `min` or a `max` whose other one is `limit`.
std::optional<Dim> limited_by(const Dim& size, Atom::Kind kind, const Dim& limit) {
  const Atom* atom = as_atom(size);
  if (atom == nullptr || atom->kind != kind || (atom->a != limit && atom->b != limit)) return std::nullopt;
  return atom->a == limit ? atom->b : atom->a;
}

/// A pad or a concatenation clamps its reads, but only where its adjoint is 0.
Dim without_idle_clamps(const Dim& position, const Dim& extent, const std::vector<Dim>& facts) {
  const std::optional<Dim> above = limited_by(position, Atom::Kind::max, 0);
  const std::optional<Dim> below = limited_by(above.value_or(position), Atom::Kind::min, extent - 1);
  const Dim inner = below.value_or(above.value_or(position));
  const bool is_idle = (!above || proves_nonnegative(inner) || follows_from(facts, inner)) &&
                       (!below || follows_from(facts, extent - 1 - inner));
  return is_idle ? inner : position;
}

/// A read's indices, for a tensor that has elements.
std::vector<Expr> positions_of(const Expr& read, const std::vector<Dim>& facts) {
  const Shape& shape = tensor_of(read).shape();
  const std::function<bool(const Dim&)> is_positive = [&](const Dim& size) {
    const Atom* atom = as_atom(size);
    return size == 1 || is_among(size, shape) ||
           (atom != nullptr && atom->kind == Atom::Kind::min && is_positive(atom->a) && is_positive(atom->b));
  };
  std::vector<Expr> positions = read->operands;
  for (size_t axis = 0; axis < positions.size(); ++axis) {
    if (positions[axis]->op != Op::size) continue;
    Substitution ones;
    for_each_atom(positions[axis]->size, [&](const AtomPtr& atom) {
      const Dim size = as_dim(atom);
      if (!atom->is_leaf() && is_positive(size) && proves_at_most(size, 1)) ones.set(size, 1);
    });
    positions[axis] = without_idle_clamps(ones(positions[axis]->size), shape[axis], facts);
  }
  return positions;
}

std::vector<Dim> indices_used(const std::vector<Expr>& positions) {
  std::vector<Dim> used;
  for (const Expr& position : positions) {
    std::ranges::copy_if(indices_in(position), std::back_inserter(used),
                         [&](const Dim& each) { return !is_among(each, used); });
  }
  return used;
}

/// Trailing axes that the read takes whole go as slices.
Tensor scattered(const StageWriter& writer, const Shape& shape, std::vector<Dim> axes,
                 std::vector<Expr> positions, const Expr& value) {
  const std::vector<Dim> indices = new_indices(shape);
  Substitution renaming;
  while (positions.size() > 1 && positions.back()->op == Op::size) {
    const Dim last = positions.back()->size;
    const Dim& own = indices[positions.size() - 1];
    if (!is_among(last, axes) || extent_of(last) != extent_of(own) ||
        is_among(last, indices_used({positions.begin(), positions.end() - 1}))) {
      break;
    }
    renaming.set(last, own);
    std::erase(axes, last);
    positions.pop_back();
  }
  for (Dim& axis : axes) {
    const Dim old = std::exchange(axis, new_index("k", extent_of(axis)));
    renaming.set(old, axis);
  }
  Rewriter rename(renaming);
  for (Expr& position : positions) position = rename(position);
  return writer.stage(value.dtype(), indices,
                      Scatter{Op::add, constant(0, value.dtype()), axes, positions, rename(value)});
}

/// Where one factor has all of the windows, it becomes a stage with zeros round and between its elements.
Expr with_windows_placed(const StageWriter& writer, const IndexSolution& solution, const Expr& holds,
                         const Expr& value) {
  Rewriter place({solution.windows, solution.window_values});
  if (!solution.windows.empty() && value->op == Op::multiply) {
    const size_t side = mentions_any(value->operands[0], solution.windows) ? 0 : 1;
    const Expr spread = select(holds, value->operands[side], 0);
    const std::vector<Dim> indices = indices_used({value->operands[side], spread});
    if (!mentions_any(value->operands[1 - side], solution.windows) &&
        indices.size() < indices_used({value, spread}).size()) {
      return place(element(writer.fold(Op::add, indices, {indices}, spread), indices)) *
             value->operands[1 - side];
    }
  }
  return place(masked_by(holds, value));
}

Tensor gathered(const StageWriter& writer, const std::vector<Dim>& unknowns, const std::vector<Dim>& element,
                const IndexSolution& solution, const Expr& value) {
  const auto reissue = [&](const Expr& node) { return solution.bounds.empty() ? node : clamped_again(node); };
  Rewriter solved({unknowns, solution.values}, reissue);
  Expr holds = constant(1, boolean);
  for (const Dim& bound : solution.bounds) holds = holds && Expr(bound) >= 0;
  for (const auto& [position, index] : solution.agreements) holds = holds && solved(position) == Expr(index);
  Domain all{element};
  std::ranges::copy(solution.free, std::back_inserter(all.indices));
  return writer.fold(Op::add, element, all, with_windows_placed(writer, solution, holds, solved(value)));
}

Tensor transposed_in_a_box(const StageWriter& writer, const std::vector<Dim>& unknowns, const Shape& shape,
                           const std::vector<Expr>& positions, const Expr& value) {
  const std::vector<Dim> indices = new_indices(shape);
  const std::optional<IndexSolution> solution = solve_for_indices(unknowns, positions, indices);
  const auto is_plain = [](const Dim& each) { return each.is_constant() || is_index(each); };
  const bool is_direct =
      solution && (!solution->windows.empty() || (solution->bounds.empty() && solution->agreements.empty() &&
                                                  std::ranges::all_of(solution->values, is_plain)));
  // What the read does not use is summed first, in the forward stage's own indices.
  const std::vector<Dim> used = indices_used(positions);
  const auto is_idle = [&](const Dim& each) { return !is_among(each, used) && extent_of(each) != 1; };
  const bool splits = solution && std::ranges::any_of(solution->free, [&](const Dim& each) {
                        return !is_among(each, unknowns);
                      });
  if (!is_direct && !splits && std::ranges::any_of(unknowns, is_idle)) {
    return transposed_in_a_box(writer, used, shape, positions,
                               element(writer.fold(Op::add, used, {unknowns}, value), used));
  }
  return solution ? gathered(writer, unknowns, indices, *solution, value)
                  : scattered(writer, shape, unknowns, positions, value);
}

}  // namespace

Tensor transposed_read(const StageWriter& writer, const Domain& domain, const Expr& read,
                       const Adjoint& adjoint) {
  const Shape& shape = tensor_of(read).shape();
  const BoxedRead boxed = in_a_box(writer, domain, positions_of(read, adjoint.facts), adjoint.value);
  return transposed_in_a_box(writer, boxed.indices, shape, boxed.positions, boxed.value);
}

}  // namespace opsmith::detail
