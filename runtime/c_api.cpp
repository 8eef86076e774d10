#include "opsmith/runtime/c_api.h"

#include <unordered_map>

#include "opsmith/base/text.h"
#include "opsmith/runtime/executor.h"
#include "opsmith/runtime/imports.h"

using namespace opsmith;
using namespace opsmith::detail;

namespace {

thread_local std::string last_error;

/// No exception may unwind into C, or through a kernel's frames.
template <class Body>
int status_of(const std::string& kernel_name, const Body& body) noexcept {
  const auto record = [&](const std::exception& error) {
    last_error = kernel_name.empty() ? error.what() : formatted("kernel `{}`: {}", kernel_name, error.what());
  };
  try {
    body();
    return 0;
  } catch (const Error& error) {
    record(error);
    return 1;
  } catch (const std::exception& error) {
    record(error);
    return 70;
  }
}

}  // namespace

const char* opsmith_last_error() { return last_error.c_str(); }

int opsmith_set_thread_count(int count) {
  return status_of("", [&] { set_thread_count(count, Location::unknown()); });
}

const void* opsmith_open_v1(const char* plan, uint64_t plan_hash) {
  // Per thread, so that callers share no lock and each keeps the binding of its own sizes.
  thread_local std::unordered_map<uint64_t, Executor> executors;
  if (const auto found = executors.find(plan_hash); found != executors.end()) return &found->second;
  Plan parsed;
  if (status_of("", [&] { parsed = parse_plan(plan); }) != 0) return nullptr;
  if (status_of(parsed.name, [&] { require_runs_here(parsed.target); }) != 0) return nullptr;
  return &executors.try_emplace(plan_hash, std::move(parsed)).first->second;
}

int opsmith_run_v1(const void* executor, const TaskFunction* functions, void* const* arguments,
                   const int64_t* sizes) {
  const auto& opened = *static_cast<const Executor*>(executor);
  return status_of(opened.plan().name, [&] { opened.run(functions, arguments, sizes); });
}
