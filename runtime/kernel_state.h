#pragma once

#include <optional>

#include "opsmith/runtime/executor.h"
#include "opsmith/runtime/loader.h"

namespace opsmith::detail {

struct KernelState {
  /// Loads `object` if it is there and this CPU can run it. Otherwise the kernel says so when it is called.
  static Kernel make(Plan plan, std::string_view object);

  explicit KernelState(Plan plan) : executor(std::move(plan)) {}

  Executor executor;
  std::vector<Shape> stored_shapes;
  std::optional<LoadedObject> code;
  std::vector<TaskFunction> functions;
};

}  // namespace opsmith::detail
