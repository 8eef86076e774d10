#pragma once

// The stages of a recurrence's step lie in the one graph with all others, so every rewrite applies to them.
// What sets them apart is that they depend on a `Carried` which no recurrence before them has closed:
//
//   stage                            open
//   x = xs[position]                 position
//   a = -exp(a_log)                  none, so it is worked out once, wherever the user wrote it
//   next = a * state + x             position, state
//   loop = recurrence over those     none

#include <set>

#include "opsmith/dsl/ir/call.h"

namespace opsmith::detail {

class Steps {
 public:
  Steps() = default;
  /// `stages` are all those of a formula, producers first.
  explicit Steps(const std::vector<Tensor>& stages);

  /// The `Carried` stages that have to have a value before this one can.
  const std::set<const Stage*>& open_in(const Tensor& stage) const;
  bool is_in_a_step(const Tensor& stage) const { return !open_in(stage).empty(); }
  /// Whether each step of `recurrence` works the stage out, and not each step of one within that.
  bool is_in_step_of(const Tensor& recurrence, const Tensor& stage) const;

 private:
  std::unordered_map<const Stage*, std::set<const Stage*>> open_;
};

Tensor carried(const Call& call, DType dtype, const Shape& shape);

/// The last states, and then what the steps emit, each stacked along its entry of `axes`. What a step
/// `require`s becomes a requirement of all of those, which is checked after the last step.
std::vector<Tensor> results_of(Call& call, Recurrence recurrence, std::vector<int> axes);

/// Throws if a result uses a tensor from inside a step, as a function that keeps its arguments can bring
/// about.
void check_steps_are_closed(const std::vector<Tensor>& results);

}  // namespace opsmith::detail
