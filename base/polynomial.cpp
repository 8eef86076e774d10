// Sums and products of atoms: the normal form of `Dim`, and the queries that read it.

#include <algorithm>

#include "opsmith/base/algebra.h"
#include "opsmith/base/text.h"

namespace opsmith {
namespace detail {
namespace {

const std::string& text_of(const AtomPtr& atom) { return atom->text; }

bool same_factors(const Term& a, const Term& b) {
  return std::ranges::equal(a.factors, b.factors, {}, text_of, text_of);
}

[[noreturn]] void overflow() { fail("a size or an index does not fit in 64 bits"); }

/// The terms, with the constant as one more.
std::vector<Term> all_terms(const Dim& dim) {
  std::vector<Term> result(terms(dim).begin(), terms(dim).end());
  if (constant_term(dim) != 0) result.push_back({constant_term(dim), {}});
  return result;
}

bool atom_depends_on(const Atom& atom, const std::string& variable) {
  if (atom.is_leaf()) return atom.text == variable;
  const auto inside = [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const AtomPtr& f) { return atom_depends_on(*f, variable); });
  };
  return std::ranges::any_of(terms(atom.a), inside) || std::ranges::any_of(terms(atom.b), inside);
}

}  // namespace

int64_t checked_add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) overflow();
  return result;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) overflow();
  return result;
}

int64_t floor_divide(int64_t a, int64_t positive) { return (a / positive) - (a % positive < 0 ? 1 : 0); }

std::span<const Term> Polynomial::terms_of(const Dim& dim) {
  return dim.terms_ ? dim.terms_->terms : std::span<const Term>();
}

Dim Polynomial::sum(std::vector<Term> terms, int64_t constant) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) {
    return std::ranges::lexicographical_compare(a.factors, b.factors, {}, text_of, text_of);
  });
  Dim result = constant;
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      result.constant_ = checked_add(result.constant_, term.coefficient);
    } else if (!merged.empty() && same_factors(merged.back(), term)) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) result.terms_ = std::make_shared<const Polynomial>(Polynomial{std::move(merged)});
  return result;
}

Dim as_dim(const AtomPtr& atom) { return Polynomial::sum({{1, {atom}}}); }

const Atom* as_atom(const Dim& dim) {
  if (constant_term(dim) != 0 || terms(dim).size() != 1) return nullptr;
  const Term& term = terms(dim)[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

void for_each_atom(const Dim& dim, const std::function<void(const AtomPtr&)>& visit) {
  for (const Term& term : terms(dim)) {
    for (const AtomPtr& atom : term.factors) {
      if (!atom->is_leaf()) {
        for_each_atom(atom->a, visit);
        for_each_atom(atom->b, visit);
      }
      visit(atom);
    }
  }
}

bool has_index(const Dim& dim) {
  return std::ranges::any_of(terms(dim), [](const Term& term) {
    return std::ranges::any_of(term.factors, [](const AtomPtr& atom) { return atom->has_index; });
  });
}

Dim part_with(const Dim& dim, const Dim& variable) {
  const auto depends = [&](const AtomPtr& atom) { return atom_depends_on(*atom, as_atom(variable)->text); };
  std::vector<Term> part;
  for (const Term& term : terms(dim)) {
    if (std::ranges::any_of(term.factors, depends)) part.push_back(term);
  }
  return Polynomial::sum(std::move(part));
}

bool depends_on(const Dim& dim, const Dim& variable) { return !part_with(dim, variable).is_constant(); }

std::pair<Dim, Dim> divide_terms(const Dim& dim, const Dim& divisor) {
  const std::vector<Term> by = all_terms(divisor);
  if (by.size() != 1) return dim == divisor ? std::pair<Dim, Dim>{1, 0} : std::pair<Dim, Dim>{0, dim};
  std::vector<Term> quotient;
  std::vector<Term> rest;
  for (const Term& term : all_terms(dim)) {
    if (term.coefficient % by[0].coefficient == 0 &&
        std::ranges::includes(term.factors, by[0].factors, {}, text_of, text_of)) {
      quotient.push_back({term.coefficient / by[0].coefficient, {}});
      std::ranges::set_difference(term.factors, by[0].factors, std::back_inserter(quotient.back().factors),
                                  {}, text_of, text_of);
    } else {
      rest.push_back(term);
    }
  }
  return {Polynomial::sum(std::move(quotient)), Polynomial::sum(std::move(rest))};
}

std::optional<Dim> stride_of(const Dim& dim, const Dim& variable) {
  const auto [stride, rest] = divide_terms(dim, variable);
  if (depends_on(stride, variable) || depends_on(rest, variable)) return std::nullopt;
  return stride;
}

Dim product_of(const std::vector<Dim>& dims) {
  Dim product = 1;
  for (const Dim& dim : dims) product = product * dim;
  return product;
}

Dim flatten(const std::vector<Dim>& indices, const std::vector<Dim>& extents) {
  Dim offset;
  for (size_t axis = 0; axis < indices.size(); ++axis) offset = (offset * extents[axis]) + indices[axis];
  return offset;
}

std::vector<Dim> unflatten(const Dim& offset, const std::vector<Dim>& extents) {
  std::vector<Dim> indices(extents.size());
  Dim rest = offset;
  for (size_t axis = extents.size(); axis-- > 1;) {
    indices[axis] = rest % extents[axis];
    rest = rest / extents[axis];
  }
  if (!indices.empty() && extents[0] != 1) indices[0] = rest;
  return indices;
}

}  // namespace detail

using detail::Polynomial;
using detail::Term;

bool operator==(const Dim& a, const Dim& b) {
  return a.constant_ == b.constant_ &&
         std::ranges::equal(detail::terms(a), detail::terms(b), [](const Term& x, const Term& y) {
           return x.coefficient == y.coefficient && detail::same_factors(x, y);
         });
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) {
    Dim result = a.is_constant() ? b : a;
    result.constant_ = detail::checked_add(a.constant_, b.constant_);
    return result;
  }
  std::vector<Term> both = a.terms_->terms;
  both.insert(both.end(), b.terms_->terms.begin(), b.terms_->terms.end());
  return Polynomial::sum(std::move(both), detail::checked_add(a.constant_, b.constant_));
}

Dim operator-(const Dim& a, const Dim& b) { return a + (b * -1); }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return detail::checked_multiply(a.constant_, b.constant_);
  if (a == 1) return b;
  if (b == 1) return a;
  const std::vector<Term> right = detail::all_terms(b);
  std::vector<Term> products;
  for (const Term& x : detail::all_terms(a)) {
    for (const Term& y : right) {
      products.push_back({detail::checked_multiply(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(products.back().factors), {},
                         detail::text_of, detail::text_of);
    }
  }
  return Polynomial::sum(std::move(products));
}

}  // namespace opsmith
