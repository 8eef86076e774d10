#include "opsmith/runtime/loader/imports.h"

#include <unordered_map>

#include "opsmith/runtime/exec/executor.h"
#include "opsmith/runtime/loader/c_status.h"

using namespace opsmith;
using namespace opsmith::detail;

namespace {

template <class Body>
int status_in(const Plan& plan, const Body& body) noexcept {
  const int status = status_of(body);
  if (status != OPSMITH_OK) last_error = formatted("kernel `{}`: {}", plan.name, last_error);
  return status;
}

}  // namespace

const void* opsmith_open_v1(const char* plan, uint64_t plan_hash) {
  // Per thread, so that callers share no lock and each keeps the binding of its own sizes.
  thread_local std::unordered_map<uint64_t, Executor> executors;
  if (const auto found = executors.find(plan_hash); found != executors.end()) return &found->second;
  Plan parsed;
  if (status_of([&] { parsed = parse_plan(plan); }) != 0) return nullptr;
  if (status_in(parsed, [&] { require_runs_here(parsed.target); }) != 0) return nullptr;
  return &executors.try_emplace(plan_hash, std::move(parsed)).first->second;
}

int opsmith_run_v1(const void* executor, const TaskFunction* functions, void* const* arguments,
                   const int64_t* sizes) {
  const auto& opened = *static_cast<const Executor*>(executor);
  return status_in(opened.plan(), [&] { opened.run(functions, arguments, sizes); });
}
