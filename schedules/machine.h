#pragma once

#include "opsmith/base/sizes.h"
#include "opsmith/base/target.h"

namespace opsmith::detail {

/// What the rules know about a target. It never comes from the machine that compiles, so that a target
/// always gets the same code, and so the same bits.
struct Machine {
  int vector_bytes;
  int vector_registers;
  int64_t l1_bytes = int64_t{32} << 10;
  int64_t l2_bytes = int64_t{512} << 10;
  Dim threads = max(Dim(thread_count_symbol), 1);  // Those that will share a nest.
  bool has_panels_in_cache = false;                // The task has just packed them itself.
};

inline Machine machine_for(Target target) {
  switch (target == Target::host ? host_target() : target) {
    case Target::x86_64_v2: return {.vector_bytes = 16, .vector_registers = 16};
    case Target::x86_64_v3: return {.vector_bytes = 32, .vector_registers = 16};
    case Target::x86_64_v4: return {.vector_bytes = 64, .vector_registers = 32};
    default: return {.vector_bytes = 16, .vector_registers = 32};
  }
}

}  // namespace opsmith::detail
