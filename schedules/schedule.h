#pragma once

#include "opsmith/base/target.h"
#include "opsmith/dsl/tensor.h"

namespace opsmith {

/// Overrides one choice of the rules: in one launch, or else in each that has such a knob.
struct Knob {
  std::string name;
  int64_t value = 0;
  std::optional<int> launch = std::nullopt;
  Location location = Location::unknown();
};

/// What to compute, and any overrides. The rules that decide how run later, when `build` knows the target.
struct Schedule {
  std::vector<Tensor> results;
  std::vector<Knob> knobs = {};

  /// `to_string` lists the knobs. `build` rejects any other name or value, and says what it would accept.
  Schedule& set(const std::string& knob, int64_t value, std::optional<int> launch = std::nullopt,
                Location caller = {});
};

Schedule auto_schedule(const Tensor& result, Location caller = {});
Schedule auto_schedule(std::initializer_list<Tensor> results, Location caller = {});
Schedule auto_schedule(const std::vector<Tensor>& results, Location caller = {});

/// Each temporary, with its size and the reason for it, and each launch, with its rule, its variants and its
/// knobs.
std::string to_string(const Schedule& schedule, Target target = Target::host,
                      ImplMode impl_mode = ImplMode::high_performance);

}  // namespace opsmith
