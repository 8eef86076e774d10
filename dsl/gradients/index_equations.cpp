#include "opsmith/dsl/gradients/index_equations.h"

#include "opsmith/dsl/gradients/stage_writer.h"

namespace opsmith::detail {
namespace {

class IndexSolver {
 public:
  explicit IndexSolver(const std::vector<Dim>& unknowns) : solution_{unknowns, unknowns} {}

  std::optional<IndexSolution> solve(const std::vector<Expr>& positions, const std::vector<Dim>& element) {
    pose(positions, element);
    for (const Dim& unknown : std::vector(solution_.free)) {
      if (extent_of(unknown) == 1) assign(unknown, 0);
    }
    // Each solution may leave another equation with fewer unknowns, or with none.
    while (!equations_.empty()) {
      const auto count = [&](const Equation& each) { return unknowns_in(each.position).size(); };
      std::ranges::stable_sort(equations_, {}, count);
      const auto solved =
          std::ranges::find_if(equations_, [&](const Equation& each) { return can_solve(each); });
      if (solved == equations_.end()) return std::nullopt;
      std::iter_swap(solved, equations_.end() - 1);
      solve_last();
    }
    Rewriter solved({unknowns_, solution_.values});
    const auto is_open = [&](const auto& agreement) {
      return mentions_any(solved(agreement.first), solution_.free);
    };
    return std::ranges::any_of(solution_.agreements, is_open) ? std::nullopt : std::optional(solution_);
  }

 private:
  struct Equation {
    Dim position;
    Dim index;
    Dim extent;
  };

  std::vector<Dim> unknowns_in(const Dim& size) const {
    std::vector<Dim> used = solution_.free;
    std::erase_if(used, [&](const Dim& unknown) { return !depends_on(size, unknown); });
    return used;
  }

  bool is_affine(const Dim& size) const {
    return std::ranges::all_of(unknowns_in(size), [&](const Dim& unknown) {
      const std::optional<Dim> stride = stride_of(size, unknown);
      return stride && !has_index(*stride) && (proves_nonnegative(*stride) || proves_nonnegative(-*stride));
    });
  }

  /// A reshape's quotients and remainders cancel once its axes are taken together.
  void pose(const std::vector<Expr>& positions, const std::vector<Dim>& element) {
    for (size_t axis = 0; axis < positions.size(); ++axis) {
      if (positions[axis]->op != Op::size) {
        solution_.agreements.emplace_back(positions[axis], element[axis]);
        continue;
      }
      Equation merged =
          equations_.emplace_back(positions[axis]->size, element[axis], extent_of(element[axis]));
      for (size_t next = axis + 1;
           !is_affine(merged.position) && next < positions.size() && positions[next]->op == Op::size;
           ++next) {
        const Dim& extent = extent_of(element[next]);
        merged = {(merged.position * extent) + positions[next]->size, (merged.index * extent) + element[next],
                  merged.extent * extent};
        if (!is_affine(merged.position)) continue;
        equations_.back() = merged;
        axis = next;
      }
    }
  }

  void assign(const Dim& unknown, const Dim& value) {
    const Substitution substitution({unknown}, {value});
    const Dim last = extent_of(unknown) - 1;
    std::erase(solution_.free, Dim(unknown));
    for (std::vector<Dim>* sizes : {&solution_.values, &solution_.bounds, &solution_.window_values}) {
      *sizes = substitution(*sizes);
    }
    for (Equation& equation : equations_) equation.position = substitution(equation.position);
    require(value);
    require(last - value);
  }

  void require(const Dim& bound) {
    if (!proves_nonnegative(bound)) solution_.bounds.push_back(bound);
  }

  Dim new_unknown(const Dim& extent) {
    return extent == 1 ? 0 : solution_.free.emplace_back(new_index("k", extent));
  }

  /// The innermost `(unknown + offset) / divisor` in a position.
  AtomPtr quotient_in(const Dim& position) const {
    AtomPtr found;
    for_each_atom(position, [&](const AtomPtr& atom) {
      if (found || atom->kind != Atom::Kind::quotient || has_index(atom->b)) return;
      const std::vector<Dim> unknowns = unknowns_in(atom->a);
      if (unknowns.size() == 1 && !has_index(atom->a - unknowns[0])) found = atom;
    });
    return found;
  }

  /// Whether it reads a size that is either 1 or the index's own, as only a run can tell.
  static bool is_broadcast(const Equation& equation, const Dim& unknown) {
    const Dim is_whole = min(equation.extent / 2, 1);
    return equation.position == unknown * is_whole && !is_whole.is_constant();
  }

  bool can_solve(const Equation& equation) const {
    const std::vector<Dim> unknowns = unknowns_in(equation.position);
    if (unknowns.empty() || is_broadcast(equation, unknowns[0])) return true;
    if (!is_affine(equation.position)) return splits_ < most_splits && quotient_in(equation.position);
    return std::ranges::any_of(unknowns, [&](const Dim& unknown) {
      return stride(equation, unknown).is_constant() || is_top_digit(equation, unknown);
    });
  }

  static Dim stride(const Equation& equation, const Dim& unknown) {
    const Dim signed_stride = stride_of(equation.position, unknown).value_or(0);
    return proves_nonnegative(signed_stride) ? signed_stride : -signed_stride;
  }

  /// How far the other unknowns can move the position.
  Dim reach_without(const Equation& equation, const Dim& unknown) const {
    Dim reach;
    for (const Dim& other : unknowns_in(equation.position)) {
      if (other != unknown) reach = reach + (stride(equation, other) * (extent_of(other) - 1));
    }
    return reach;
  }

  bool is_top_digit(const Equation& equation, const Dim& unknown) const {
    return proves_at_most(reach_without(equation, unknown) + 1, stride(equation, unknown));
  }

  /// Takes one unknown out of the last equation, or else the equation out of the list.
  void solve_last() {
    const Equation equation = equations_.back();
    const std::vector<Dim> unknowns = unknowns_in(equation.position);
    if (unknowns.empty()) {
      equations_.pop_back();
      require(equation.position - equation.index);
      require(equation.index - equation.position);
    } else if (is_broadcast(equation, unknowns[0])) {
      equations_.pop_back();
      const Dim is_whole = min(equation.extent / 2, 1);
      const Dim repeats = extent_of(unknowns[0]);
      const size_t bound_count = solution_.bounds.size();
      assign(unknowns[0], equation.index + new_unknown(max(is_whole, repeats - (is_whole * repeats))));
      solution_.bounds.resize(bound_count);  // The forward stage's checks see to the range.
    } else if (!is_affine(equation.position)) {
      split(*quotient_in(equation.position));
    } else if (const auto falls = std::ranges::find_if(unknowns,
                                                       [&](const Dim& unknown) {
                                                         return stride_of(equation.position, unknown) !=
                                                                stride(equation, unknown);
                                                       });
               falls != unknowns.end()) {
      assign(*falls, extent_of(*falls) - 1 - new_unknown(extent_of(*falls)));
    } else {
      solve_affine(equation, unknowns);
    }
  }

  void split(const Atom& quotient) {
    ++splits_;
    const Dim unknown = unknowns_in(quotient.a)[0];
    const Dim shift = (quotient.a - unknown) % quotient.b;
    const Dim high = new_unknown(ceil_div(extent_of(unknown) + shift, quotient.b));
    const Dim value = (high * quotient.b) + new_unknown(quotient.b) - shift;
    // The algebra may not see the new quotient, where the divisor is symbolic.
    const Substitution known({as_dim(std::make_shared<const Atom>(quotient))},
                             {high + ((quotient.a - unknown) / quotient.b)});
    for (Equation& equation : equations_) equation.position = known(equation.position);
    assign(unknown, value);
  }

  void solve_affine(const Equation& equation, std::vector<Dim> unknowns) {
    const Dim rest = Substitution(unknowns, std::vector<Dim>(unknowns.size()))(equation.position);
    const Dim target = equation.index - rest;
    const auto top =
        std::ranges::find_if(unknowns, [&](const Dim& each) { return is_top_digit(equation, each); });
    if (top != unknowns.end()) {
      const Dim step = stride(equation, *top);
      equations_.back() = {equation.position - rest - (step * *top), target % step, step};
      assign(*top, target / step);
      return;
    }
    // The longest is solved for, so that only the taps stay free.
    std::erase_if(unknowns, [&](const Dim& each) { return !stride(equation, each).is_constant(); });
    const Dim longest = std::ranges::max(
        unknowns, {}, [](const Dim& each) { return extent_of(each).constant().value_or(INT64_MAX); });
    const Dim step = stride(equation, longest);
    const Dim reach = max(reach_without(equation, longest), 0);
    const Dim window = solution_.windows.emplace_back(new_index("i", equation.extent + reach));
    solution_.window_values.push_back(equation.index + reach - (equation.position - rest - (step * longest)));
    equations_.pop_back();
    const Dim start = window - reach - rest;
    assign(longest, start / step);
    require(-(start % step));
    // The taps then run forwards through the window, as a convolution's do.
    for (const Dim& tap : unknowns_in(solution_.window_values.back())) {
      assign(tap, extent_of(tap) - 1 - new_unknown(extent_of(tap)));
    }
  }

  static constexpr int most_splits = 32;  // Each takes one quotient away, but may show another.

  IndexSolution solution_;
  std::vector<Dim> unknowns_ = solution_.values;
  std::vector<Equation> equations_;
  int splits_ = 0;
};

}  // namespace

std::optional<IndexSolution> solve_for_indices(const std::vector<Dim>& unknowns,
                                               const std::vector<Expr>& positions,
                                               const std::vector<Dim>& element) {
  return IndexSolver(unknowns).solve(positions, element);
}

}  // namespace opsmith::detail
