#pragma once

#include <chrono>

#include "opsmith/compiler/explain.h"
#include "opsmith/compiler/inference_session.h"

namespace opsmith::cli {

using Clock = std::chrono::steady_clock;

inline double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// One launch of one run.
struct Event {
  std::string name;
  std::vector<std::string> nodes;
  std::string source;
  double start = 0;
  double milliseconds = 0;
  double operations = 0;
  double bytes = 0;  // Of all its arguments, each counted once.
  /// The earlier kernels whose results it reads.
  std::set<std::string> producers = {};
};

std::vector<Event> observed_run(const InferenceSession& session, const Feeds& feeds);

struct KernelProfile {
  Explanation::Launch launch;
  Event share;  // Of an average run. A loop's iterations are added up.

  double gflops() const { return share.operations / share.milliseconds / 1e6; }
  double gb_per_s() const { return share.bytes / share.milliseconds / 1e6; }
};

/// The kernels that ran, in order.
std::vector<KernelProfile> profile_of(const InferenceSession& session, const Feeds& feeds, size_t runs);
std::vector<KernelProfile> slowest_first(std::vector<KernelProfile> kernels);

}  // namespace opsmith::cli
