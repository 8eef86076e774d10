#pragma once

#include <optional>

#include "opsmith/base/recycler.h"
#include "opsmith/runtime/exec/executor.h"
#include "opsmith/runtime/loader/loader.h"

namespace opsmith::detail {

/// Arguments that were found to be right, and the values that they give the symbols.
struct CheckedCall {
  struct Type {
    DType dtype;
    std::vector<int64_t> shape;
    bool is_writable;
  };
  std::vector<Type> types;
  Sizes given;
  std::vector<int64_t> values;
};

struct KernelState {
  /// Loads `object` if it is there and this CPU can run it. Otherwise the kernel says so when it is called.
  static Kernel make(Plan plan, std::string_view object);

  /// Checks the inputs' types, and reads none of their elements.
  static std::vector<std::vector<int64_t>> output_shapes(const Kernel& kernel,
                                                         const std::vector<Array>& inputs,
                                                         const Sizes& sizes);

  explicit KernelState(Plan plan) : executor(std::move(plan)) {}

  Executor executor;
  std::vector<Recycler> recyclers{executor.plan().parameters.size()};
  std::vector<Shape> stored_shapes;
  std::optional<LoadedObject> code;
  std::vector<TaskFunction> functions;
  mutable std::mutex mutex;
  mutable std::shared_ptr<const CheckedCall> last_call;
};

}  // namespace opsmith::detail
