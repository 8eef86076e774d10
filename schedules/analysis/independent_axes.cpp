#include "opsmith/schedules/analysis/independent_axes.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/estimates.h"

namespace opsmith::detail {
namespace {

bool can_cut(const Stage& stage, int axis) {
  if (const auto* scan = stage.as<Scan>()) return axis != scan->axis;
  if (const auto* join = stage.as<Join>()) return axis != join->axis;
  if (const auto* scatter = stage.as<Scatter>()) return axis >= std::ssize(scatter->positions);
  if (const auto* component = stage.as<Component>()) {
    return tensor_of(component->value)->as<Recurrence>() == nullptr;
  }
  return !stage.is_routine() && (!stage.is_stencil || axis == 0);
}

bool can_permute(const Stage& stage) {
  return stage.as<Scan>() == nullptr && stage.as<Join>() == nullptr && stage.as<Scatter>() == nullptr &&
         !stage.is_stencil && !is_contraction(stage);
}

/// Follows one axis through a step. A copy of it can try a guess.
class AxisTracer {
 public:
  AxisTracer(const Tensor& recurrence, const Steps& steps, const Dim& extent)
      : stage_(stage_of(recurrence)),
        loop_(recurrence->as<Recurrence>()),
        steps_(&steps),
        found_{extent},
        in_results_(loop_->current.size() + loop_->emitted.size()) {}

  bool has_placed(size_t result) const { return in_results_[result].has_value(); }

  const Tensor& tensor_for(size_t result) const {
    const size_t states = loop_->current.size();
    return tensor_of(result < states ? loop_->next[result] : loop_->emitted[result - states]);
  }

  /// Whether the result can have the axis there, with all that follows from that.
  bool place(size_t result, int axis) {
    if (const std::optional<int>& known = in_results_[result]) return *known == axis;
    in_results_[result] = axis;
    const Tensor& tensor = tensor_for(result);
    if (axis == no_axis) return need(tensor, no_axis);
    return has_the_extent(tensor.shape()[axis]) &&
           need(tensor, can_cut(*stage_of(tensor), axis) ? axis : no_axis);
  }

  IndependentAxis result() const {
    IndependentAxis axis = found_;
    for (const std::optional<int>& place : in_results_) axis.in_results.push_back(place.value_or(no_axis));
    return axis;
  }

 private:
  bool has_the_extent(const Dim& size) const {
    return size == found_.extent || std::ranges::any_of(stage_->checks, [&](const SizeCheck& check) {
             return check.relation == Relation::equal && check.got == size && check.expected == found_.extent;
           });
  }

  bool need(const Tensor& stage, int axis) {
    if (!steps_->is_in_a_step(stage) || !needed_.emplace(stage_of(stage), axis).second) return true;
    for (size_t state = 0; state < loop_->current.size(); ++state) {
      if (tensor_of(loop_->current[state]).is(stage)) return place(state, axis);
    }
    found_.can_be_last &= axis == no_axis || can_permute(*stage_of(stage));
    return std::ranges::all_of(reads_of(stage), [&](const Expr& read) {
      return need(tensor_of(read), axis == no_axis ? no_axis : axis_read_at(read, stage->indices[axis]));
    });
  }

  const Stage* stage_;
  const Recurrence* loop_;
  const Steps* steps_;
  IndependentAxis found_;
  std::vector<std::optional<int>> in_results_;
  std::set<std::pair<const Stage*, int>> needed_;
};

/// Every task may keep a state that lacks the axis, such as a counter, but then none can write it out.
bool place_somewhere(AxisTracer& tracer, size_t result, bool is_wanted,
                     const std::vector<IndependentAxis>& others) {
  for (int axis = 0; axis < tracer.tensor_for(result).rank(); ++axis) {
    if (std::ranges::any_of(others, [&](const auto& other) { return other.in_results[result] == axis; })) {
      continue;
    }
    if (AxisTracer guess = tracer; guess.place(result, axis)) {
      tracer = std::move(guess);
      return true;
    }
  }
  return !is_wanted && tracer.place(result, no_axis);
}

}  // namespace

std::vector<IndependentAxis> independent_axes(const Tensor& recurrence, const std::vector<bool>& is_wanted,
                                              const Steps& steps) {
  const Recurrence& loop = *recurrence->as<Recurrence>();
  std::vector<IndependentAxis> axes;
  if (loop.current.empty()) return axes;
  const size_t largest = largest_state(loop);
  const Shape& shape = tensor_of(loop.current[largest]).shape();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    AxisTracer tracer(recurrence, steps, shape[axis]);
    bool holds = !proves_at_most(shape[axis], 1) && tracer.place(largest, axis);
    for (size_t result = 0; holds && result < is_wanted.size(); ++result) {
      const bool is_computed = result < loop.current.size() || is_wanted[result];
      if (is_computed && !tracer.has_placed(result)) {
        holds = place_somewhere(tracer, result, is_wanted[result], axes);
      }
    }
    const IndependentAxis found = tracer.result();
    for (size_t result = 0; result < is_wanted.size(); ++result) {
      const auto is_taken = [&](const auto& other) {
        return other.in_results[result] == found.in_results[result];
      };
      holds &=
          found.in_results[result] == no_axis ? !is_wanted[result] : std::ranges::none_of(axes, is_taken);
    }
    if (holds) axes.push_back(found);
  }
  return axes;
}

size_t largest_state(const Recurrence& recurrence) {
  const auto elements = [](const Expr& state) { return estimate(tensor_of(state).shape().element_count()); };
  return std::ranges::max_element(recurrence.current, {}, elements) - recurrence.current.begin();
}

int axis_read_at(const Expr& read, const Dim& index) {
  const std::vector<Expr>& indices = read->operands;
  const auto uses_it = [&](const Expr& each) { return uses(each, index); };
  const auto found = std::ranges::find_if(indices, uses_it);
  if (std::ranges::count_if(indices, uses_it) != 1 || (*found)->op != Op::size) return no_axis;
  const auto axis = static_cast<int>(found - indices.begin());
  const Dim& extent = tensor_of(read).shape()[axis];
  const Dim expected = extent == extent_of(index) ? index : index * min(extent / 2, 1);
  const bool fits = extent == extent_of(index) || !extent.is_constant();
  return fits && (*found)->size == expected && can_cut(*stage_of(tensor_of(read)), axis) ? axis : no_axis;
}

}  // namespace opsmith::detail
