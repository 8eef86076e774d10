#include "opsmith/schedules/schedule.h"

#include <algorithm>

#include "opsmith/base/text.h"
#include "opsmith/schedules/launches.h"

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
  const auto scheduled = [&](bool fuses_tiles) {
    return detail::schedule_program(
        inputs, schedule.results,
        {.impl_mode = impl_mode, .knobs = schedule.knobs, .fuses_tiles = fuses_tiles}, target);
  };
  detail::ScheduledProgram program = scheduled(true);
  if (std::ranges::none_of(program.launches,
                           [](const auto& launch) { return launch.kernel.tile_fusion.has_value(); })) {
    return detail::describe(program, /*with_loops=*/false);
  }
  for (auto& launch : program.launches) launch.offers.clear();
  return detail::describe(program, /*with_loops=*/false) +
         "\nOnce any knob is set, tile fusion is off, and the launches are these:\n" +
         detail::describe(scheduled(false), /*with_loops=*/false);
}

}  // namespace opsmith
