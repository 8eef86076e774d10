#pragma once

// What a kernel's object imports from the runtime. Objects outlive releases, so these never change:
// a new convention gets a new suffix.

#include "opsmith/runtime/plan/plan.h"

extern "C" {

/// The executor for an embedded plan, or null if this CPU cannot run it. `<kernel_name>_run` calls this
/// before any instruction that the CPU might lack.
const void* opsmith_open_v1(const char* plan, uint64_t plan_hash);

/// Returns 0, or 1 for wrong arguments, or 70 for a bug of ours.
int opsmith_run_v1(const void* executor, const opsmith::detail::TaskFunction* functions,
                   void* const* arguments, const int64_t* sizes);
}
