#include "opsmith/dsl/ir/axis_ranges.h"

#include <algorithm>

namespace opsmith::detail {
namespace {

// Loaded bounds are held within this of 0. No axis is longer, and it leaves the algebra room.
constexpr int64_t farthest = int64_t{1} << 40;

/// A size that `dim` never exceeds. Like the prover, it replaces the outermost atom with its worst bound.
std::optional<Dim> upper_bound(const Dim& dim) {
  AtomPtr atom;
  for (const Term& term : terms(dim)) {
    for (const AtomPtr& factor : term.factors) {
      if (factor->has_index && (!atom || factor->depth > atom->depth)) atom = factor;
    }
  }
  if (!atom) return dim;
  const auto [slope, rest] = divide_terms(dim, as_dim(atom));
  const bool rises = proves_nonnegative(slope);
  if (!rises && !proves_nonnegative(-slope)) return std::nullopt;
  if (atom->kind == Atom::Kind::index) return upper_bound((slope * (rises ? atom->a - 1 : 0)) + rest);
  if (atom->kind == Atom::Kind::quotient) {
    if (!atom->b.is_constant()) return std::nullopt;
    const std::optional<Dim> scaled =
        upper_bound((slope * (rises ? atom->a : atom->a - atom->b + 1)) + (atom->b * rest));
    return scaled ? std::optional(*scaled / atom->b) : std::nullopt;
  }
  const std::optional<Dim> a = upper_bound((slope * atom->a) + rest);
  const std::optional<Dim> b = upper_bound((slope * atom->b) + rest);
  if (!a || !b) return std::nullopt;
  return atom->kind == (rises ? Atom::Kind::min : Atom::Kind::max) ? min(*a, *b) : max(*a, *b);
}

/// Where a range only moves computed indices, such as `2*k + 1`, nothing says where it has to lie. But one
/// that is longer than all of those axes together would do nothing but read their clamped edges.
Dim longest_useful_range(const Dim& variable, const std::vector<Expr>& values) {
  Dim total;
  for (const Expr& node : post_order(values)) {
    for (size_t axis = 0; node->op == Op::read && axis < node->operands.size(); ++axis) {
      bool moves = false;
      for (const Expr& part :
           post_order({node->operands[axis]}, [](const Expr& x) { return x->op == Op::read; })) {
        for_each_atom(part->size, [&](const AtomPtr& atom) {
          const auto follows = [&](const Dim& side) { return stride_of(side, variable).value_or(0) != 0; };
          moves |= atom->kind == Atom::Kind::min && (follows(atom->a) || follows(atom->b));
        });
        moves |= stride_of(part->size, variable).value_or(0) != 0;
      }
      if (moves) total = total + tensor_of(node).shape()[static_cast<int>(axis)];
    }
  }
  constexpr int64_t overhang = 1 << 16;  // A window may hang over both edges of a short axis on purpose.
  return total == 0 ? Dim(INT32_MAX) : min((2 * total) + overhang, INT32_MAX);
}

}  // namespace

bool is_fixed(const Expr& bound) {
  return bound->op == Op::size && bound->index_use == IndexUse::none && !has_index(bound->size);
}

AxisRange enclosing_range(const Expr& begin, const Expr& end) {
  if (begin->op == Op::size && end->op == Op::size && std::ranges::none_of(indices_in(begin), is_unbounded) &&
      std::ranges::none_of(indices_in(end), is_unbounded)) {
    if (const std::optional<Dim> longest = upper_bound(end->size - begin->size)) {
      return {new_index("k", max(*longest, 0)), begin->size, begin, end};
    }
  }
  return {new_index("k", 2 * farthest), -farthest, begin, end};
}

bool is_unbounded(const Dim& variable) { return extent_of(variable) == 2 * farthest; }

std::optional<Dim> room_for(const AxisRange& range, const std::vector<Reach>& reaches) {
  std::optional<Dim> room;
  for (const Reach& reach : reaches) {
    if (!reach.range || reach.range->variable != range.variable) continue;
    const Dim& extent = reach.tensor.shape()[reach.axis];
    room = min(room.value_or(extent), extent);
  }
  return room;
}

ExactRange exact_range(const AxisRange& range, const std::vector<Expr>& terms,
                       const std::vector<Reach>& reaches) {
  const std::optional<Dim> room = room_for(range, reaches);
  if (!is_unbounded(range.variable)) {
    const Dim first = room ? max(range.begin->size, 0) : range.begin->size;
    const Dim end = room ? min(range.end->size, *room) : range.end->size;
    const Dim axis = new_index("k", max(end - first, 0));
    return {axis, first + axis - range.origin};
  }
  const Dim low = room ? 0 : -farthest;
  const Dim high = room.value_or(farthest);
  const Expr begin = max(min(range.begin, high), low);
  const Expr length = max(min(range.end, high), begin) - begin;
  const Dim first = new_index("first", high - low + 1);
  const Dim longest = room ? high - first : longest_useful_range(range.variable, terms);
  const Dim count = new_index("count", longest + 1);
  const Dim axis = new_index("k", count);
  return {axis,
          low + first + axis - range.origin,
          {{first, begin - low}, {count, room ? length : min(length, longest)}}};
}

}  // namespace opsmith::detail
