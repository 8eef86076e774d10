#pragma once

namespace opsmith::cli {

/// What this machine can do at best.
struct Roofs {
  int threads;
  double gflops;           // In f32 multiply-adds.
  double memory_gb_per_s;  // Reading more than any cache holds.
  double cache_gb_per_s;   // Reading what each core's L2 holds.
};

/// It takes about half a second.
Roofs measure_roofs(int threads);

}  // namespace opsmith::cli
