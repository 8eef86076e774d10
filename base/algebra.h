#pragma once

// The inside of `Dim`. Sizes and tensor indices share one algebra: an index is a `Dim` that mentions
// index variables, each of which knows its extent. So one simplifier serves shape inference, views
// and loop bounds alike, and always knows the ranges.

#include <functional>
#include <span>
#include <unordered_map>

#include "opsmith/base/dim.h"

namespace opsmith::detail {

/// A factor that polynomial arithmetic cannot look into. Atoms with equal text are the same atom.
struct Atom {
  enum class Kind : uint8_t { symbol, index, quotient, min, max, broadcast, power };

  Kind kind;
  std::string text;
  Dim a;  // The first operand, or an index variable's extent.
  Dim b;
  int depth;  // Greater than that of any atom inside `a` or `b`.
  bool has_index;
  bool nonnegative;

  bool is_leaf() const { return kind == Kind::symbol || kind == Kind::index; }
};
using AtomPtr = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient;
  std::vector<AtomPtr> factors;  // Sorted by text, never empty.
};

struct Polynomial {
  std::vector<Term> terms;  // Sorted by factors, with no repeats and no zero coefficients.

  static std::span<const Term> terms_of(const Dim& dim);
  static int64_t constant_of(const Dim& dim) { return dim.constant_; }
  /// Normalises any list of terms, including those with no factors.
  static Dim sum(std::vector<Term> terms, int64_t constant = 0);
};

inline std::span<const Term> terms(const Dim& dim) { return Polynomial::terms_of(dim); }
inline int64_t constant_term(const Dim& dim) { return Polynomial::constant_of(dim); }
Dim as_dim(const AtomPtr& atom);
/// The atom that `dim` consists of, or null.
const Atom* as_atom(const Dim& dim);

/// A new index variable, distinct from all others, that ranges over [0, extent).
Dim new_index(std::string_view name, const Dim& extent);
bool is_index(const Dim& dim);
const Dim& extent_of(const Dim& index);
std::vector<Dim> extents_of(const std::vector<Dim>& indices);

/// The size that `a` and `b` broadcast to, if they do: `b` where `a` is 1, otherwise `a`.
Dim broadcast_dims(const Dim& a, const Dim& b);

/// The least power of `base` that is at least `size`. A base below 2 counts as 2.
Dim next_power(const Dim& size, const Dim& base);

/// Whether `dim >= 0` can be proved. False means "not known".
bool proves_nonnegative(const Dim& dim);
inline bool proves_at_most(const Dim& a, const Dim& b) { return proves_nonnegative(b - a); }
bool proves_multiple(const Dim& dim, int64_t factor);

/// Calls `visit` on every atom of `dim`, operands first. It does not look into the extents of indices.
void for_each_atom(const Dim& dim, const std::function<void(const AtomPtr&)>& visit);
bool has_index(const Dim& dim);
bool depends_on(const Dim& dim, const Dim& variable);
/// The terms of `dim` that depend on `variable`.
Dim part_with(const Dim& dim, const Dim& variable);
/// `s`, if `dim` is `s * variable` plus something, and neither depends on the variable.
std::optional<Dim> stride_of(const Dim& dim, const Dim& variable);
/// Splits `dim` into `quotient * divisor + rest`, taking the terms that a one-term divisor divides.
std::pair<Dim, Dim> divide_terms(const Dim& dim, const Dim& divisor);

/// The value of `dim`, given that of each symbol and index variable.
int64_t evaluate(const Dim& dim, const std::function<int64_t(const Atom&)>& leaf);
int64_t size_named(const Sizes& sizes, std::string_view name);

/// Replaces symbols and index variables, all at once, and simplifies the result.
class Substitution {
 public:
  Substitution() = default;
  Substitution(const std::vector<Dim>& variables, const std::vector<Dim>& values);

  void set(const Dim& variable, const Dim& value);
  Dim operator()(const Dim& dim) const;
  std::vector<Dim> operator()(std::vector<Dim> dims) const;

 private:
  std::optional<Dim> changed(const Dim& dim) const;
  std::optional<Dim> changed(const AtomPtr& atom) const;

  std::unordered_map<std::string, Dim> values_;
  mutable std::unordered_map<AtomPtr, std::optional<Dim>> rebuilt_;
};

Dim product_of(const std::vector<Dim>& dims);
/// The row-major offset of `indices` within `extents`, and its inverse.
Dim flatten(const std::vector<Dim>& indices, const std::vector<Dim>& extents);
std::vector<Dim> unflatten(const Dim& offset, const std::vector<Dim>& extents);

int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);
int64_t floor_divide(int64_t a, int64_t positive);

/// Builds an atom as it stands. The operators and functions on `Dim` simplify first.
Dim make_atom(Atom::Kind kind, std::string text, const Dim& a, const Dim& b);

}  // namespace opsmith::detail
