#include "opsmith/schedules/analysis/guards.h"

#include <algorithm>
#include <numeric>

#include "opsmith/base/bits.h"

namespace opsmith::detail {
namespace {

/// Nothing, unless the condition is a conjunction of comparisons of sizes.
std::optional<std::vector<Dim>> margins_of(const Expr& condition) {
  std::vector<Dim> margins;
  for (const Expr& node : post_order({condition}, [](const Expr& each) { return each->op != Op::bit_and; })) {
    if (node->op == Op::bit_and) continue;
    const std::optional<Dim> difference = compared_sizes(node);
    if (!difference) return std::nullopt;
    margins.push_back(-1 - *difference);
  }
  return margins;
}

/// `2*i - 3` is not negative just where `i - 2` is not.
Dim in_lowest_terms(const Dim& margin) {
  int64_t factor = 0;
  for (const Term& term : terms(margin)) factor = std::gcd(factor, term.coefficient);
  return margin / factor;
}

class Assumptions {
 public:
  explicit Assumptions(const std::vector<Dim>& margins) {
    std::ranges::transform(margins, std::back_inserter(margins_), in_lowest_terms);
    // Two bounds on one index also say that there is room between them.
    for (size_t i = 0; i < margins.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        const Dim room = margins_[i] + margins_[j];
        if (!room.is_constant() && !has_index(room)) margins_.push_back(room);
      }
    }
  }

  bool imply(const Dim& margin) const {
    const Dim lowest = in_lowest_terms(margin);
    return std::ranges::any_of(margins_, [&](const Dim& known) { return proves_at_most(known, lowest); });
  }

  Dim simplified(const Dim& dim) const {
    Dim total = constant_term(dim);
    for (const Term& term : terms(dim)) {
      Dim product = term.coefficient;
      for (const AtomPtr& atom : term.factors) product = product * simplified(atom);
      total = total + product;
    }
    return total;
  }

 private:
  Dim simplified(const AtomPtr& atom) const {
    if (atom->is_leaf() || atom->kind >= Atom::Kind::broadcast) return as_dim(atom);
    const Dim a = simplified(atom->a);
    const Dim b = simplified(atom->b);
    if (atom->kind == Atom::Kind::quotient) return a / b;
    const bool is_min = atom->kind == Atom::Kind::min;
    if (imply(b - a)) return is_min ? a : b;
    if (imply(a - b)) return is_min ? b : a;
    return is_min ? min(a, b) : max(a, b);
  }

  std::vector<Dim> margins_;
};

}  // namespace

Guards guards_of(const Expr& value) {
  if (value->op == Op::cast) {
    Guards inner = guards_of(value->operands[0]);
    if (inner.filler) inner.filler = cast(*inner.filler, value.dtype());
    return inner;
  }
  if (value->op != Op::select || value->operands[2]->op != Op::constant) return {};
  const std::optional<std::vector<Dim>> margins = margins_of(value->operands[0]);
  if (!margins) return {};
  Guards guards{*margins, value->operands[2]};
  const auto bits = [](const Expr& filler) { return to_bits(filler->value, filler.dtype()); };
  if (const Guards inner = guards_of(value->operands[1]);
      inner.filler && bits(*inner.filler) == bits(value->operands[2])) {
    std::ranges::copy(inner.margins, std::back_inserter(guards.margins));
  }
  return guards;
}

Expr assuming(const std::vector<Dim>& margins, const Expr& value) {
  if (margins.empty()) return value;
  const Assumptions known(margins);
  // The comparisons go first, while they still read as the margins do.
  const Expr unguarded = Rewriter({}, [&](const Expr& node) {
    const std::optional<Dim> difference = compared_sizes(node);
    return difference && known.imply(-1 - *difference) ? constant(1, boolean) : node;
  })(value);
  return Rewriter({}, [&](const Expr& node) {
    return node->op == Op::size ? Expr(known.simplified(node->size)) : node;
  })(unguarded);
}

}  // namespace opsmith::detail
