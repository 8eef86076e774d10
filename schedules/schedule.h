#pragma once

#include "opsmith/dsl/tensor.h"

namespace opsmith {

/// What to compute. The rules that decide how run later, when `build` knows the target.
struct Schedule {
  std::vector<Tensor> results;
};

Schedule auto_schedule(const Tensor& result, Location caller = {});
Schedule auto_schedule(std::initializer_list<Tensor> results, Location caller = {});
Schedule auto_schedule(const std::vector<Tensor>& results, Location caller = {});

}  // namespace opsmith
