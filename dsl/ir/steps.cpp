#include "opsmith/dsl/ir/steps.h"

#include <algorithm>
#include <utility>

namespace opsmith::detail {
namespace {

bool is_carried_by(const Recurrence& recurrence, const Stage* carried) {
  const auto reads_it = [&](const Expr& read) { return stage_of(tensor_of(read)) == carried; };
  return reads_it(recurrence.position) || std::ranges::any_of(recurrence.current, reads_it);
}

/// Takes the assertions out of the step, which emits their conditions instead. Returns their messages.
std::vector<std::string> emit_assertions(Tensor& loop) {
  const std::vector<Tensor> stages = stages_of({loop});
  const Steps steps(stages);
  const auto is_own = [&](const Tensor& stage) { return stage->failure && steps.is_in_step_of(loop, stage); };
  if (std::ranges::none_of(stages, is_own)) return {};
  std::unordered_map<const Stage*, Tensor> outside;
  for (const Tensor& stage : stages) {
    const auto is_outer = [&](const Stage* open) { return steps.open_in(loop).contains(open); };
    if (!stage.is(loop) && std::ranges::all_of(steps.open_in(stage), is_outer)) {
      outside.emplace(stage_of(stage), stage);
    }
  }

  std::vector<std::string> messages;
  std::vector<Expr> conditions;
  loop = rewrite_stages({loop}, outside, [&](Stage stage, const Tensor& original) {
    std::erase_if(stage.requirements, [](const Expr& read) { return !tensor_of(read)->failure; });
    if (original.is(loop)) {
      std::ranges::copy(conditions, std::back_inserter(std::get<Recurrence>(stage.body).emitted));
    }
    if (!is_own(original)) return make_tensor(std::move(stage));
    messages.push_back(std::exchange(stage.failure, std::nullopt).value_or(""));
    return tensor_of(conditions.emplace_back(whole_read(make_tensor(std::move(stage)))));
  })[0];
  return messages;
}

}  // namespace

Steps::Steps(const std::vector<Tensor>& stages) {
  for (const Tensor& stage : stages) {
    std::set<const Stage*> open;
    if (stage->as<Carried>() != nullptr) open.insert(stage_of(stage));
    for (const Expr& read : open_.empty() ? std::vector<Expr>() : reads_of(stage)) {
      open.insert(open_in(tensor_of(read)).begin(), open_in(tensor_of(read)).end());
    }
    if (const auto* recurrence = stage->as<Recurrence>()) {
      std::erase_if(open, [&](const Stage* carried) { return is_carried_by(*recurrence, carried); });
    }
    if (!open.empty()) open_.emplace(stage_of(stage), std::move(open));
  }
}

const std::set<const Stage*>& Steps::open_in(const Tensor& stage) const {
  static const std::set<const Stage*> none;
  const auto found = open_.find(stage_of(stage));
  return found != open_.end() ? found->second : none;
}

bool Steps::is_in_step_of(const Tensor& recurrence, const Tensor& stage) const {
  const auto is_own = [&](const Stage* carried) {
    return is_carried_by(*recurrence->as<Recurrence>(), carried);
  };
  const auto is_known = [&](const Stage* carried) {
    return is_own(carried) || open_in(recurrence).contains(carried);
  };
  return std::ranges::any_of(open_in(stage), is_own) && std::ranges::all_of(open_in(stage), is_known);
}

Tensor carried(const Call& call, DType dtype, const Shape& shape) {
  Stage stage = call.stage(dtype, new_indices(shape));
  stage.body = Carried{};
  return make_tensor(std::move(stage));
}

std::vector<Tensor> results_of(Call& call, Recurrence recurrence, std::vector<int> axes) {
  Stage whole = call.stage(boolean, {});
  whole.body = std::move(recurrence);
  Tensor loop = make_tensor(std::move(whole));
  const std::vector<std::string> failures = emit_assertions(loop);
  const Recurrence& body = *loop->as<Recurrence>();
  axes.resize(body.emitted.size());

  std::vector<Tensor> results;
  const auto add_result = [&](DType dtype, const Shape& shape, int axis) {
    call.check_extents(shape);
    Stage stage = call.stage(dtype, new_indices(shape));
    stage.body = Component{whole_read(loop), results.size(), axis};
    results.push_back(make_tensor(std::move(stage)));
  };
  for (const Expr& state : body.current) add_result(state.dtype(), tensor_of(state).shape(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    Shape shape = tensor_of(body.emitted[i]).shape();
    shape.insert(shape.begin() + axes[i], extent_of(body.axes[0]));
    add_result(body.emitted[i].dtype(), shape, axes[i]);
  }
  const auto conditions = results.end() - std::ssize(failures);
  std::vector<Expr> requirements;
  requirements.reserve(failures.size());
  for (const std::string& failure : failures) {
    requirements.push_back(call.assertion(conditions[std::ssize(requirements)], failure));
  }
  results.erase(conditions, results.end());
  for (Tensor& result : requirements.empty() ? std::span<Tensor>() : results) {
    Stage checked = call.copy(result);
    checked.requirements = requirements;
    result = make_tensor(std::move(checked));
  }
  return results;
}

void check_steps_are_closed(const std::vector<Tensor>& results) {
  const Steps steps(stages_of(results));
  for (const Tensor& result : results) {
    if (!steps.is_in_a_step(result)) continue;
    fail_at(
        result.location(),
        "got a tensor that uses the inside of a step of the scan at {}, expected only what the scan returns",
        (*steps.open_in(result).begin())->location);
  }
}

}  // namespace opsmith::detail
