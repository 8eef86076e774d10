// It proves `dim >= 0` by replacing the outermost atom with its worst bound, until the rest is plainly not
// negative. With i < n / 4:
//
//   n - 4*i - 4  >=  n - 4*(n / 4 - 1) - 4  =  n - 4*(n / 4)  >=  n - n  =  0
//
// It has a budget of steps, and may fail to prove what is true, but never proves what is false.

#include <algorithm>
#include <cmath>

#include "opsmith/base/algebra.h"
#include "opsmith/base/error.h"

namespace opsmith::detail {
namespace {

using Kind = Atom::Kind;

bool plainly_nonnegative(const Dim& dim) {
  return constant_term(dim) >= 0 && std::ranges::all_of(terms(dim), [](const Term& term) {
           return term.coefficient > 0 &&
                  std::ranges::all_of(term.factors, [](const AtomPtr& atom) { return atom->nonnegative; });
         });
}

/// An atom whose bounds mention only atoms that come later in this order, so that the search ends.
AtomPtr outermost_atom(const Dim& dim) {
  AtomPtr best = terms(dim)[0].factors[0];
  for (const Term& term : terms(dim)) {
    for (const AtomPtr& atom : term.factors) {
      if (std::pair(atom->has_index, atom->depth) > std::pair(best->has_index, best->depth)) best = atom;
    }
  }
  return best;
}

/// Most claims that are not plainly true are false, and a search for a proof takes long to give up. So each
/// is first tried at a corner: with every symbol at one value, and every index at one end of its range.
class Corner {
 public:
  Corner(double symbols, bool is_last) : symbols_(symbols), is_last_(is_last) {}

  bool refutes(const Dim& claim) const { return value_of(claim) < 0; }

 private:
  /// NaN if the corner does not exist, or its arithmetic would not be exact.
  double value_of(const Dim& dim) const {
    constexpr double largest = 0x1p40;
    auto total = static_cast<double>(constant_term(dim));
    for (const Term& term : terms(dim)) {
      auto product = static_cast<double>(term.coefficient);
      for (const AtomPtr& atom : term.factors) product *= value_of(*atom);
      total += std::abs(product) < largest ? product : NAN;
    }
    return std::abs(total) < largest ? total : NAN;
  }

  double value_of(const Atom& atom) const {
    if (atom.kind == Kind::symbol) return symbols_;
    const double a = value_of(atom.a);
    if (atom.kind == Kind::index) return a >= 1 ? (is_last_ ? a - 1 : 0) : NAN;
    const double b = value_of(atom.b);
    if (std::isunordered(a, b)) return NAN;
    switch (atom.kind) {
      case Kind::quotient: return b > 0 ? std::floor(a / b) : NAN;
      case Kind::min: return std::min(a, b);
      case Kind::max: return std::max(a, b);
      case Kind::power: return NAN;
      default: return a == b ? a : NAN;
    }
  }

  double symbols_;
  bool is_last_;
};

class Prover {
 public:
  explicit Prover(const Dim& claim) : claim_(claim) {}

  bool nonnegative(const Dim& dim) {
    if (plainly_nonnegative(dim)) return true;
    if (dim.is_constant() || --steps_left_ < 0) return false;
    const AtomPtr atom = outermost_atom(dim);
    const auto [slope, rest] = divide_terms(dim, as_dim(atom));
    if (nonnegative(slope)) return holds_from_below(*atom, slope, rest);
    return nonnegative(-slope) && holds_from_above(*atom, slope, rest);
  }

 private:
  /// Whether `slope * atom + rest >= 0`, for a slope that is not negative.
  bool holds_from_below(const Atom& atom, const Dim& slope, const Dim& rest) {
    const auto holds_at = [&](const Dim& bound) { return nonnegative((slope * bound) + rest); };
    if (atom.nonnegative && holds_at(0)) return true;
    if (const int64_t least = least_value(atom); least > 0 && holds_at(least)) return true;
    switch (atom.kind) {
      case Kind::symbol:
      case Kind::index: return false;
      case Kind::quotient: return holds_for_quotient(atom, slope, rest, atom.a - atom.b + 1);
      case Kind::max: return holds_at(atom.a) || holds_at(atom.b);
      case Kind::power: return holds_at(1) || holds_at(atom.a);
      default: return holds_at(atom.a) && holds_at(atom.b);
    }
  }

  /// The same for a slope that is not positive.
  bool holds_from_above(const Atom& atom, const Dim& slope, const Dim& rest) {
    const auto holds_at = [&](const Dim& bound) { return nonnegative((slope * bound) + rest); };
    switch (atom.kind) {
      case Kind::symbol:
      case Kind::power: return false;
      case Kind::index: return holds_at(atom.a - 1);
      case Kind::quotient:
        return holds_for_quotient(atom, slope, rest, atom.a) || (atom.nonnegative && holds_at(atom.a));
      case Kind::min: return holds_at(atom.a) || holds_at(atom.b);
      default: return holds_at(atom.a) && holds_at(atom.b);
    }
  }

  /// `bound` bounds `divisor * quotient`, so the claim is scaled by the divisor first.
  /// Among integers, `p >= 0` is the same as `d*p + d - 1 >= 0`.
  bool holds_for_quotient(const Atom& atom, const Dim& slope, const Dim& rest, const Dim& bound) {
    const Dim& divisor = atom.b;
    if (!has_index(atom.a) && !nonnegative(divisor - 1)) return false;
    if (const auto [times, left] = divide_terms(slope, divisor); left == 0) {
      return nonnegative((times * bound) + rest);
    }
    return nonnegative((slope * bound) + (divisor * rest) + divisor - 1);
  }

  /// No extent is negative. So if the claim has an index that runs over `n - 2`, then n is at least 2.
  int64_t least_value(const Atom& atom) const {
    int64_t least = 0;
    if (atom.has_index) return least;
    for (const Term& term : terms(claim_)) {
      for (const AtomPtr& index : term.factors) {
        const int64_t shift = index->kind == Kind::index ? -constant_term(index->a) : 0;
        if (shift <= least) continue;
        const Dim whole = index->a + shift;
        if (as_atom(whole) != nullptr && as_atom(whole)->text == atom.text) least = shift;
      }
    }
    return least;
  }

  const Dim& claim_;
  int steps_left_ = 100;  // Each min and max doubles the search.
};

}  // namespace

bool proves_nonnegative(const Dim& dim) {
  if (plainly_nonnegative(dim)) return true;
  constexpr double large = 1001;  // Odd, and still some tiles long after five strides of 2.
  for (const Corner& corner : {Corner(large, false), Corner(large, true), Corner(1, false)}) {
    if (corner.refutes(dim)) return false;
  }
  try {
    return Prover(dim).nonnegative(dim);
  } catch (const Error&) {
    return false;  // A bound overflowed, which says nothing about `dim`.
  }
}

bool proves_multiple(const Dim& dim, int64_t factor) {
  const auto is_multiple = [&](const AtomPtr& atom) {
    return (atom->kind == Kind::min || atom->kind == Kind::max) && proves_multiple(atom->a, factor) &&
           proves_multiple(atom->b, factor);
  };
  return constant_term(dim) % factor == 0 && std::ranges::all_of(terms(dim), [&](const Term& term) {
           return term.coefficient % factor == 0 || std::ranges::any_of(term.factors, is_multiple);
         });
}

}  // namespace opsmith::detail
