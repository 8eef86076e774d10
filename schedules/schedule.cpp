#include "opsmith/schedules/schedule.h"

#include "opsmith/base/text.h"

namespace opsmith {

Schedule auto_schedule(const Tensor& result, Location caller) { return auto_schedule({result}, caller); }

Schedule auto_schedule(std::initializer_list<Tensor> results, Location caller) {
  return auto_schedule(std::vector(results), caller);
}

Schedule auto_schedule(const std::vector<Tensor>& results, Location caller) {
  if (results.empty()) detail::fail_at(caller, "auto_schedule: got no results, expected at least one");
  return {results};
}

}  // namespace opsmith
