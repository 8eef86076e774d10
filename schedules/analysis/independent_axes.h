#pragma once

// An axis of a recurrence's state is *independent* if no step mixes its points, so that a task can take a
// block of it through all of the steps. To find out, ask for one point of the next state, and follow what
// that needs:
//
//   y[d]       = sum over n of next[d, n] * c[n]        d is independent. n is not, since y needs all of it
//   next[d, n] = decay[d, n] * state[d, n] + u[d] * b[n]

#include "opsmith/dsl/ir/steps.h"

namespace opsmith::detail {

/// In place of an axis: a task needs all of the tensor.
inline constexpr int no_axis = -1;

struct IndependentAxis {
  Dim extent;
  std::vector<int> in_results;  // For each of the recurrence's components, as a step has it.
  bool can_be_last = true;      // No stage that has it depends on the order of its axes.
};

/// In the order of the largest state's axes. `is_wanted` has an entry for each component.
std::vector<IndependentAxis> independent_axes(const Tensor& recurrence, const std::vector<bool>& is_wanted,
                                              const Steps& steps);

/// The position of the state with the most elements. There has to be one.
size_t largest_state(const Recurrence& recurrence);

/// The axis of which `read` needs only the point `index`, if the stage that it reads can be computed so. That
/// may also be an axis that is broadcast, if it is 1 at run time.
int axis_read_at(const Expr& read, const Dim& index);

}  // namespace opsmith::detail
