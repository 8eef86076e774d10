#include "opsmith/codegen/halide/slopes.h"

#include <algorithm>
#include <cmath>

namespace opsmith::detail {
namespace {

struct Interval {
  double low;
  double high;
};

constexpr Interval unbounded = {-HUGE_VAL, HUGE_VAL};

Interval steps_of(const Dim& dim, const Dim& lane);

Interval steps_of(const Atom& atom, const Dim& lane) {
  if (atom.is_leaf()) return {1, 1};
  const Interval a = steps_of(atom.a, lane);
  const Interval b = steps_of(atom.b, lane);
  // A min or max moves with one operand or the other, and a quotient no faster than its numerator.
  if (atom.kind == Atom::Kind::quotient && depends_on(atom.b, lane)) return unbounded;
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

Interval steps_of(const Term& term, const Dim& lane) {
  std::vector<AtomPtr> moving;
  Dim scale = 1;
  for (const AtomPtr& atom : term.factors) {
    if (depends_on(as_dim(atom), lane)) {
      moving.push_back(atom);
    } else {
      scale = scale * as_dim(atom);
    }
  }
  if (moving.empty()) return {0, 0};
  if (moving.size() > 1 || !proves_nonnegative(scale)) return unbounded;
  Interval steps = steps_of(*moving[0], lane);
  if (scale != 1) {
    const bool is_switch = proves_at_most(scale, 1);
    const auto stretch = [&](double step) { return is_switch || step == 0 ? step : step * HUGE_VAL; };
    steps = {stretch(std::min(steps.low, 0.0)), stretch(std::max(steps.high, 0.0))};
  }
  const auto coefficient = static_cast<double>(term.coefficient);
  if (coefficient < 0) std::swap(steps.low, steps.high);
  return {steps.low * coefficient, steps.high * coefficient};
}

Interval steps_of(const Dim& dim, const Dim& lane) {
  Interval total = {0, 0};
  for (const Term& term : terms(dim)) {
    const Interval steps = steps_of(term, lane);
    total = {total.low + steps.low, total.high + steps.high};
  }
  return total;
}

}  // namespace

Slope slope_of(const Dim& offset, const Dim& lane) {
  const Interval steps = steps_of(offset, lane);
  return {.at_most_one = steps.high <= 1, .at_least_zero = steps.low >= 0};
}

std::optional<std::vector<int64_t>> lane_table(const Dim& dim, const Dim& lane) {
  bool has_others = false;
  for_each_atom(
      dim, [&](const AtomPtr& atom) { has_others |= atom->is_leaf() && atom->text != as_atom(lane)->text; });
  if (has_others) return std::nullopt;
  std::vector<int64_t> table(extent_of(lane).evaluate());
  for (int64_t i = 0; i < std::ssize(table); ++i) table[i] = evaluate(dim, [&](const Atom&) { return i; });
  return table;
}

}  // namespace opsmith::detail
