#include "opsmith/schedules/analysis/intervals.h"

#include <algorithm>

namespace opsmith::detail {
namespace {

double spread_of(const Atom& atom, const Box& box) {
  if (atom.kind == Atom::Kind::index) {
    if (const Span* span = span_of(box, atom); span != nullptr && !span->is_whole()) return span->width - 1;
    return atom.a.is_constant() ? static_cast<double>(atom.a.evaluate()) - 1 : HUGE_VAL;
  }
  const double a = detail::spread_of(atom.a, box);
  const double b = detail::spread_of(atom.b, box);
  if (a == 0 && b == 0) return 0;
  if (atom.kind == Atom::Kind::min || atom.kind == Atom::Kind::max) return std::max(a, b);
  const bool is_division = atom.kind == Atom::Kind::quotient && atom.b.is_constant();
  return is_division ? std::ceil(a / static_cast<double>(atom.b.evaluate())) : HUGE_VAL;
}

Dim bound_of(const Dim& index, const Box& box, bool is_upper);

Dim bound_of(const AtomPtr& atom, const Box& box, bool is_upper) {
  if (!atom->has_index) return as_dim(atom);
  if (atom->kind == Atom::Kind::index) {
    const Span* span = span_of(box, *atom);
    if (span == nullptr || span->is_whole()) return is_upper ? atom->a - 1 : 0;
    return is_upper && span->width > 1 ? span->first + span->count - 1 : span->first;
  }
  const Dim a = bound_of(atom->a, box, is_upper);
  const Dim b = bound_of(atom->b, box, is_upper);
  switch (atom->kind) {
    case Atom::Kind::quotient: return a / b;
    case Atom::Kind::min: return min(a, b);
    case Atom::Kind::max: return max(a, b);
    default: return broadcast_dims(a, b);
  }
}

Dim bound_of(const Dim& index, const Box& box, bool is_upper) {
  Dim total = constant_term(index);
  for (const Term& term : terms(index)) {
    Dim product = term.coefficient;
    for (const AtomPtr& atom : term.factors) {
      product = product * bound_of(atom, box, is_upper == (term.coefficient > 0));
    }
    total = total + product;
  }
  return total;
}

}  // namespace

const Span* span_of(const Box& box, const Atom& axis) {
  const auto found =
      std::ranges::find_if(box, [&](const auto& entry) { return as_atom(entry.first)->text == axis.text; });
  return found != box.end() ? &found->second : nullptr;
}

double spread_of(const Dim& index, const Box& box) {
  double total = 0;
  for (const Term& term : terms(index)) {
    for (const AtomPtr& atom : term.factors) {
      const double own = atom->has_index ? spread_of(*atom, box) : 0;
      if (own > 0) {
        total += term.factors.size() > 1 ? HUGE_VAL : own * static_cast<double>(std::abs(term.coefficient));
      }
    }
  }
  return total;
}

Dim least_of(const Dim& index, const Box& box) { return bound_of(index, box, /*is_upper=*/false); }

}  // namespace opsmith::detail
