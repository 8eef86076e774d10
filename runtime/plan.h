#pragma once

#include <string>
#include <vector>

#include "opsmith/base/sizes.h"
#include "opsmith/runtime/kernel.h"

namespace opsmith::detail {

/// The version of kernel descriptions and of the calling convention below. See docs/kernels.md.
inline constexpr int kernel_format_version = 1;

/// Generated code: one task of a launch. Tasks are independent, and `scratch` is the thread's own.
using TaskFunction = int (*)(void* const* buffers, const int64_t* sizes, void* scratch, int64_t task);

/// One way to do a launch.
struct Variant {
  Dim when;                  // It suits the sizes for which this is not negative.
  std::string function;      // A symbol of the object, or a routine of the runtime's.
  std::vector<int> buffers;  // Positions among the parameters followed by the temporaries.
  std::vector<Dim> sizes;
  Dim tasks;
  Dim scratch_bytes;
};

/// A bool that a launch has worked out, and the error if it is false.
struct Verdict {
  int buffer;
  std::string failure;
};

struct Launch {
  std::vector<Variant> variants;  // The first that suits the sizes runs. The last suits all.
  std::optional<Verdict> verdict;
};

/// Everything about a kernel but its machine code: what it takes, what it checks, and what it launches.
struct Plan {
  std::string name;
  Target target = Target::host;
  ImplMode impl_mode = ImplMode::high_performance;
  bool bool_storage_as_1bit = false;
  std::vector<Parameter> parameters;
  std::vector<std::string> symbols;
  std::vector<SizeCheck> checks;
  std::vector<Dim> temporary_bytes;
  std::vector<Launch> launches;

  /// The function of each variant of each launch, in order.
  std::vector<std::string> functions() const;
};

/// The plan as the compact JSON that is embedded in the kernel's object.
std::string serialize(const Plan& plan);
Plan parse_plan(std::string_view text);

/// The contents of `<kernel_name>.json`: the plan, the object's name, and a hash of both.
std::string describe_kernel(const Plan& plan, std::string_view object);
/// Reads such a description, and checks that `object` is the one that it was written for.
Plan parse_description(std::string_view text, std::string_view object);

}  // namespace opsmith::detail
