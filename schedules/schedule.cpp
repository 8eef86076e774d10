#include "opsmith/schedules/schedule.h"

#include "opsmith/base/text.h"
#include "opsmith/schedules/pipeline.h"

namespace opsmith {

Schedule auto_schedule(const Tensor& result, Location caller) { return auto_schedule({result}, caller); }

Schedule auto_schedule(std::initializer_list<Tensor> results, Location caller) {
  return auto_schedule(std::vector(results), caller);
}

Schedule auto_schedule(const std::vector<Tensor>& results, Location caller) {
  if (results.empty()) detail::fail_at(caller, "auto_schedule: got no results, expected at least one");
  return {results};
}

Schedule& Schedule::set(const std::string& knob, int64_t value, std::optional<int> launch, Location caller) {
  knobs.push_back({knob, value, launch, caller});
  return *this;
}

std::string to_string(const Schedule& schedule, Target target, ImplMode impl_mode) {
  std::vector<Tensor> inputs = detail::stages_of(schedule.results);
  std::erase_if(inputs, [](const Tensor& stage) { return !stage->is_placeholder(); });
  return detail::describe(
      detail::schedule_program(inputs, schedule.results,
                               {.target = target, .impl_mode = impl_mode, .knobs = schedule.knobs}),
      /*with_loops=*/false);
}

}  // namespace opsmith
