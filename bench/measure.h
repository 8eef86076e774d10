#pragma once

#include "workloads.h"

namespace opsmith::bench {

double milliseconds_for(const Run& run);

/// A time counts only if the contender's answer is right.
void check_answer(const std::string& name, const Run& run, const Arrays& outputs, const Arrays& expected);

/// The median time of the first contender, and then each other one's time over it.
///
/// They take turns, in many short rounds, and ratios are taken within a round. So a slow spell of the machine
/// hits all alike.
std::vector<double> race(const std::vector<Run>& contenders);

struct Compiled {
  Kernel kernel;
  double milliseconds;  // From the formula to a loaded kernel.
};
enum class Symbols : uint8_t { none, all_but_last_axis, all };
Compiled compile(const Workload& workload, Symbols symbols);

Arrays random_inputs(const Workload& workload);
Arrays interpreted(const Workload& workload, const Arrays& inputs);

// Each prints a table, and returns the targets that it misses.
std::string measure_products();
std::string measure_movement();
std::string measure_chains();
std::string measure_graphs();

}  // namespace opsmith::bench
