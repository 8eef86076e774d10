#include "opsmith/schedules/analysis/estimates.h"

#include <algorithm>
#include <cmath>

namespace opsmith::detail {
namespace {

using LeafValue = std::function<double(const Atom&)>;

double approximate(const Dim& dim, const LeafValue& leaf);

double approximate(const Atom& atom, const LeafValue& leaf) {
  if (atom.is_leaf()) return leaf(atom);
  const double a = approximate(atom.a, leaf);
  const double b = approximate(atom.b, leaf);
  switch (atom.kind) {
    case Atom::Kind::quotient: return std::floor(a / std::max(b, 1.0));
    case Atom::Kind::min: return std::min(a, b);
    default: return std::max(a, b);
  }
}

/// In floats, since a product of many guesses may overflow.
double approximate(const Dim& dim, const LeafValue& leaf) {
  auto total = static_cast<double>(constant_term(dim));
  for (const Term& term : terms(dim)) {
    auto product = static_cast<double>(term.coefficient);
    for (const AtomPtr& atom : term.factors) product *= approximate(*atom, leaf);
    total += product;
  }
  return total;
}

double usual_value(const Atom& leaf) {
  return leaf.kind == Atom::Kind::symbol ? unknown_size : std::floor(std::max(estimate(leaf.a) - 1, 0.0) / 2);
}

}  // namespace

void note_batch(const Tensor& tensor, Batches& batches) {
  const bool has_samples = tensor->is_placeholder() && tensor.rank() > (is_float(tensor.dtype()) ? 2 : 1);
  if (const Atom* first = has_samples ? as_atom(tensor.shape()[0]) : nullptr) batches.insert(first->text);
}

double estimate(const Dim& dim, const Batches& batches) {
  return approximate(dim,
                     [&](const Atom& leaf) { return batches.contains(leaf.text) ? 1 : usual_value(leaf); });
}

double estimate_count(const std::vector<Dim>& axes, const Batches& batches) {
  double count = 1;
  for (const Dim& axis : axes) count *= estimate(extent_of(axis), batches);
  return count;
}

double estimate_stride(const Dim& offset, const Dim& axis) {
  const auto one_further = [&](const Atom& leaf) {
    return usual_value(leaf) + (leaf.text == as_atom(axis)->text ? 1 : 0);
  };
  return std::abs(approximate(offset, one_further) - estimate(offset));
}

}  // namespace opsmith::detail
