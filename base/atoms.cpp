// How each kind of atom is made, simplified, evaluated and substituted into.

#include <algorithm>
#include <atomic>
#include <numeric>

#include "opsmith/base/algebra.h"
#include "opsmith/base/text.h"

namespace opsmith {
namespace detail {
namespace {

using Kind = Atom::Kind;

int depth_of(const Dim& dim) {
  int depth = 0;
  for (const Term& term : terms(dim)) {
    for (const AtomPtr& atom : term.factors) depth = std::max(depth, atom->depth);
  }
  return depth;
}

Dim commutative(Kind kind, std::string_view name, const Dim& a, const Dim& b) {
  const std::string left = to_string(a);
  const std::string right = to_string(b);
  if (right < left) return make_atom(kind, formatted("{}({}, {})", name, right, left), b, a);
  return make_atom(kind, formatted("{}({}, {})", name, left, right), a, b);
}

bool proves_below(const Dim& dim, const Dim& limit) {
  return proves_nonnegative(dim) && proves_at_most(dim, limit - 1);
}

Dim quotient_atom(const Dim& a, const Dim& b) {
  return make_atom(Kind::quotient, formatted("div({}, {})", a, b), a, b);
}

/// (m*c + w) / (2*m) is c / 2 when w is below m. Here m has several terms, as n - 4 has, and c is of indices.
Dim divide_by_sum(const Dim& rest, const Dim& divisor) {
  int64_t times = constant_term(divisor);
  for (const Term& term : terms(divisor)) times = std::gcd(times, term.coefficient);
  const Dim unit = divisor / times;
  Dim high;
  Dim low = rest;
  for_each_atom(rest, [&](const AtomPtr& atom) {
    const Dim stride = atom->kind == Kind::index ? stride_of(low, as_dim(atom)).value_or(0) : 0;
    const int64_t units =
        stride.is_constant() ? 0 : terms(stride)[0].coefficient / terms(unit)[0].coefficient;
    if (stride != units * unit) return;
    high = high + (units * as_dim(atom));
    low = low - (stride * as_dim(atom));
  });
  return high != 0 && proves_below(low, unit) ? high / times : quotient_atom(rest, divisor);
}

/// The same for any m.
Dim divide_by_symbolic(const Dim& rest, const Dim& divisor) {
  if (terms(divisor).size() != 1 || constant_term(divisor) != 0) return divide_by_sum(rest, divisor);
  const Term& by = terms(divisor)[0];
  for (const Term& term : terms(rest)) {
    const int64_t common = std::gcd(term.coefficient, by.coefficient);
    if (by.coefficient <= common) continue;
    const Dim unit = Polynomial::sum({{common, by.factors}});
    const auto [high, low] = divide_terms(rest, unit);
    if (high != 0 && proves_below(low, unit)) return high / (by.coefficient / common);
  }
  return quotient_atom(rest, divisor);
}

/// `rest / divisor`, where the divisor divides no term of `rest`.
Dim divide_rest(const Dim& rest, const Dim& divisor) {
  if (rest == 0 || proves_below(rest, divisor)) return 0;
  const std::optional<int64_t> by = divisor.constant();
  if (!by) return divide_by_symbolic(rest, divisor);
  if (const Atom* inner = as_atom(rest);
      inner != nullptr && inner->kind == Kind::quotient && inner->b.is_constant()) {
    return inner->a / (inner->b * divisor);
  }
  // (64*h + d) / 128 is h / 2 when d is below 64.
  for (const Term& term : terms(rest)) {
    const int64_t common = std::gcd(term.coefficient, *by);
    if (common == 1) continue;
    const auto [high, low] = divide_terms(rest, common);
    if (proves_below(low, common)) return high / (*by / common);
  }
  return quotient_atom(rest, divisor);
}

bool is_broadcast_of(const Dim& whole, const Dim& part) {
  const Atom* atom = as_atom(whole);
  return whole == part || (atom != nullptr && atom->kind == Kind::broadcast &&
                           (is_broadcast_of(atom->a, part) || is_broadcast_of(atom->b, part)));
}

bool share_a_size(const Dim& whole, const Dim& other) {
  const Atom* atom = as_atom(other);
  return atom != nullptr && atom->kind == Kind::broadcast
             ? share_a_size(whole, atom->a) || share_a_size(whole, atom->b)
             : is_broadcast_of(whole, other);
}

/// Whether `part` is `min(whole, c)` for a positive c, as the length of a slice is. Where `whole` is 1, so is
/// it.
bool is_capped(const Dim& part, const Dim& whole) {
  const Atom* atom = as_atom(part);
  return atom != nullptr && atom->kind == Kind::min &&
         ((atom->a == whole && proves_at_most(1, atom->b)) ||
          (atom->b == whole && proves_at_most(1, atom->a)));
}

int64_t power_from(int64_t size, int64_t base) {
  int64_t power = 1;
  while (power < size) power = checked_multiply(power, std::max<int64_t>(base, 2));
  return power;
}

int64_t evaluate_atom(const Atom& atom, const std::function<int64_t(const Atom&)>& leaf) {
  if (atom.is_leaf()) return leaf(atom);
  const int64_t a = evaluate(atom.a, leaf);
  const int64_t b = evaluate(atom.b, leaf);
  switch (atom.kind) {
    case Kind::quotient: return floor_divide(a, std::max<int64_t>(b, 1));
    case Kind::min: return std::min(a, b);
    case Kind::max: return std::max(a, b);
    case Kind::power: return power_from(a, b);
    default: return a == 1 ? b : a;
  }
}

}  // namespace

Dim make_atom(Kind kind, std::string text, const Dim& a, const Dim& b) {
  Atom atom{.kind = kind,
            .text = std::move(text),
            .a = a,
            .b = b,
            .depth = 1 + std::max(depth_of(a), depth_of(b)),
            .has_index = kind == Kind::index || has_index(a) || has_index(b),
            .nonnegative = true};
  if (kind == Kind::quotient) {
    atom.nonnegative = proves_nonnegative(a);
  } else if (kind == Kind::max) {
    atom.nonnegative = proves_nonnegative(a) || proves_nonnegative(b);
  } else if (!atom.is_leaf() && kind != Kind::power) {
    atom.nonnegative = proves_nonnegative(a) && proves_nonnegative(b);
  }
  return as_dim(std::make_shared<const Atom>(std::move(atom)));
}

Dim new_index(std::string_view name, const Dim& extent) {
  static std::atomic<int64_t> count;
  return make_atom(Kind::index, formatted("{}.{}", name, ++count), extent, 0);
}

bool is_index(const Dim& dim) {
  const Atom* atom = as_atom(dim);
  return atom != nullptr && atom->kind == Kind::index;
}

const Dim& extent_of(const Dim& index) {
  if (!is_index(index)) throw InternalError(formatted("{} is not an index variable", index));
  return as_atom(index)->a;
}

std::vector<Dim> extents_of(const std::vector<Dim>& indices) {
  std::vector<Dim> extents(indices.size());
  std::ranges::transform(indices, extents.begin(), extent_of);
  return extents;
}

Dim broadcast_dims(const Dim& a, const Dim& b) {
  if (b == 1 || is_broadcast_of(a, b)) return a;
  if (a == 1 || is_broadcast_of(b, a)) return b;
  if (a.is_constant()) return a;
  if (b.is_constant()) return b;
  if (is_capped(b, a)) return a;
  if (is_capped(a, b)) return b;
  // Each size appears once, or else the expression would double with each layer of a network.
  if (const Atom* both = as_atom(b); both != nullptr && both->kind == Kind::broadcast && share_a_size(a, b)) {
    return broadcast_dims(broadcast_dims(a, both->a), both->b);
  }
  return commutative(Kind::broadcast, "broadcast", a, b);
}

Dim next_power(const Dim& size, const Dim& base) {
  if (size.is_constant() && base.is_constant()) return power_from(size.evaluate(), base.evaluate());
  return make_atom(Kind::power, formatted("power({}, {})", size, base), size, base);
}

int64_t evaluate(const Dim& dim, const std::function<int64_t(const Atom&)>& leaf) {
  int64_t total = constant_term(dim);
  for (const Term& term : terms(dim)) {
    int64_t product = term.coefficient;
    for (const AtomPtr& atom : term.factors) product = checked_multiply(product, evaluate_atom(*atom, leaf));
    total = checked_add(total, product);
  }
  return total;
}

int64_t size_named(const Sizes& sizes, std::string_view name) {
  const auto found = sizes.find(name);
  if (found == sizes.end()) {
    fail("no argument's shape determines the size `{0}`; expected it in `sizes`, as {{{{\"{0}\", value}}}}",
         name);
  }
  return found->second;
}

Substitution::Substitution(const std::vector<Dim>& variables, const std::vector<Dim>& values) {
  for (size_t i = 0; i < variables.size(); ++i) set(variables[i], values[i]);
}

void Substitution::set(const Dim& variable, const Dim& value) {
  values_[as_atom(variable)->text] = value;
  rebuilt_.clear();
}

Dim Substitution::operator()(const Dim& dim) const { return changed(dim).value_or(dim); }

std::vector<Dim> Substitution::operator()(std::vector<Dim> dims) const {
  for (Dim& dim : dims) dim = (*this)(dim);
  return dims;
}

std::optional<Dim> Substitution::changed(const Dim& dim) const {
  const auto is_affected = [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const AtomPtr& atom) { return changed(atom).has_value(); });
  };
  if (values_.empty() || std::ranges::none_of(terms(dim), is_affected)) return std::nullopt;
  Dim total = constant_term(dim);
  for (const Term& term : terms(dim)) {
    Dim product = term.coefficient;
    for (const AtomPtr& atom : term.factors) product = product * changed(atom).value_or(as_dim(atom));
    total = total + product;
  }
  return total;
}

std::optional<Dim> Substitution::changed(const AtomPtr& atom) const {
  if (const auto found = values_.find(atom->text); found != values_.end()) return found->second;
  if (const auto found = rebuilt_.find(atom); found != rebuilt_.end()) return found->second;
  const std::optional<Dim> new_a = changed(atom->a);
  const std::optional<Dim> new_b = changed(atom->b);
  if (!new_a && !new_b) return rebuilt_[atom] = std::nullopt;
  const Dim a = new_a.value_or(atom->a);
  const Dim b = new_b.value_or(atom->b);
  switch (atom->kind) {
    case Kind::quotient: return rebuilt_[atom] = a / b;
    case Kind::min: return rebuilt_[atom] = min(a, b);
    case Kind::max: return rebuilt_[atom] = max(a, b);
    case Kind::broadcast: return rebuilt_[atom] = broadcast_dims(a, b);
    case Kind::power: return rebuilt_[atom] = next_power(a, b);
    default: return rebuilt_[atom] = make_atom(Kind::index, atom->text, a, 0);  // Same variable, new extent.
  }
}

}  // namespace detail

using detail::Kind;

Dim::Dim(std::string_view symbol) {
  if (!detail::is_identifier(symbol)) {
    detail::fail(
        "got the size name `{}`, expected letters, digits and underscores, not starting with a digit",
        symbol);
  }
  *this = detail::make_atom(Kind::symbol, std::string(symbol), 0, 0);
}

int64_t Dim::evaluate(const Sizes& sizes) const {
  return detail::evaluate(*this,
                          [&](const detail::Atom& leaf) { return detail::size_named(sizes, leaf.text); });
}

std::vector<std::string> Dim::symbols() const {
  std::vector<std::string> names;
  detail::for_each_atom(*this, [&](const detail::AtomPtr& atom) {
    if (atom->kind == Kind::symbol && std::ranges::count(names, atom->text) == 0) names.push_back(atom->text);
  });
  return names;
}

Dim operator/(const Dim& a, const Dim& b) {
  if (b.is_constant() && b.constant_ <= 1) return a;
  const int64_t whole = b.is_constant() ? detail::floor_divide(a.constant_, b.constant_) : 0;
  const Dim reduced = a - (b * whole);
  if (reduced.is_constant() && b.is_constant()) return whole;
  // Cancelling `b` assumes that it is positive. An index is only ever divided by the extents of a tensor
  // that has elements, but a size needs the proof.
  if (!detail::has_index(a) && !detail::proves_at_most(1, b)) return a == 0 ? a : detail::quotient_atom(a, b);
  const auto [quotient, rest] = detail::divide_terms(reduced, b);
  return whole + quotient + detail::divide_rest(rest, b);
}

Dim ceil_div(const Dim& a, const Dim& b) { return (a + b - 1) / b; }

Dim min(const Dim& a, const Dim& b) {
  if (detail::proves_at_most(a, b)) return a;
  if (detail::proves_at_most(b, a)) return b;
  return detail::commutative(Kind::min, "min", a, b);
}

Dim max(const Dim& a, const Dim& b) {
  if (detail::proves_at_most(b, a)) return a;
  if (detail::proves_at_most(a, b)) return b;
  return detail::commutative(Kind::max, "max", a, b);
}

}  // namespace opsmith
