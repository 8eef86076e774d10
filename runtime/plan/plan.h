#pragma once

#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "opsmith/base/sizes.h"
#include "opsmith/runtime/kernel.h"

namespace opsmith::detail {

/// The version of kernel descriptions and of the calling convention below. See docs/guide/kernels.md.
inline constexpr int kernel_format_version = 1;

/// Generated code: one task of a launch. Tasks are independent, and `scratch` is the thread's own.
using TaskFunction = int (*)(void* const* buffers, const int64_t* sizes, void* scratch, int64_t task);

/// One way to do a launch.
struct Variant {
  Dim when;                  // It suits the sizes for which this is not negative.
  std::string function;      // A symbol of the object, or a routine of the runtime's.
  std::vector<int> buffers;  // Positions among the parameters followed by the plan's buffers.
  std::vector<Dim> sizes;
  Dim tasks;
  Dim scratch_bytes;
  bool continues = false;  // The next variant runs after it, whatever its `when`.
  /// On a GPU, a task is a block of `threads`, and its scratch memory is the block's shared memory. Such a
  /// variant suits only if all of those that it continues to do.
  Device device = Device::cpu;
  int threads = 0;
};

/// A bool that a launch has worked out, and the error if it is false.
struct Assertion {
  int buffer;
  std::string failure;
};

struct Launch {
  std::vector<Variant> variants;  // The first that suits the sizes runs. The last suits all.
  std::optional<Assertion> assertion;

  // A model's launches also say what they are, for callbacks and errors.
  std::string name;
  std::vector<std::string> nodes;
  std::string source;
  std::vector<int> inputs;
  std::vector<int> outputs;
  Dim operations;  // On floats.
};

/// Goes on from another step, unless a buffer holds true.
struct Jump {
  int target;
  std::optional<int> unless;
};

/// Gives symbols the values in a buffer of i64, one for each element. An empty name passes its element over.
struct BindSizes {
  int buffer;
  std::vector<std::string> symbols;
  std::string subject;
};

/// A check among the steps fails only if the run reaches it.
using PlanStep = std::variant<Launch, Jump, SizeCheck, BindSizes>;

/// Memory that is no parameter: a temporary in the arena, or one of a model's constants.
struct Buffer {
  std::string name;
  DType dtype;
  Shape shape;
  std::optional<int> constant = std::nullopt;
};

/// Everything about a kernel or a model but its machine code: what it takes, checks and launches.
struct Plan {
  std::string name;
  Target target = Target::host;
  ImplMode impl_mode = ImplMode::high_performance;
  bool bool_storage_as_1bit = false;
  std::vector<Parameter> parameters;
  std::vector<std::string> symbols;
  std::vector<SizeCheck> checks;
  std::vector<Buffer> buffers;  // Their positions follow the parameters'.
  std::vector<PlanStep> steps;
  bool is_random = false;                          // It uses `run_number_symbol` or `random_seed_symbol`.
  std::map<std::string, std::string> device_code;  // The source of each function that is for a GPU.

  /// The symbols that steps first bind from `first_step` on. None of them is among `symbols`.
  std::vector<std::string> data_symbols(size_t first_step = 0) const;
  std::vector<const Launch*> launches() const;
  /// The function of each variant of each launch, in order.
  std::vector<std::string> functions() const;
  /// Whether a function is neither a routine nor for a GPU.
  bool is_in_an_object(const std::string& function) const;
  /// The GPUs that it has kernels for.
  std::vector<Device> devices() const;
  /// Whether it has kernels for that GPU, or for the CPU alone.
  bool is_for(Device device) const;
  /// The array at a position among the parameters and buffers.
  Buffer array_at(int position) const;
};

/// Throws if a plan that was read refers to a buffer, a step or a constant that is not there.
void check_references(const Plan& plan, size_t constant_count);

/// Which inputs an output may start at the very address of.
enum class Sharing : uint8_t { updated_input, any_input };

/// Throws if an output's memory overlaps that of an earlier argument in any other way. Those that are null or
/// empty are passed over.
void refuse_overlaps(const Plan& plan, std::span<void* const> arguments, std::span<const int64_t> bytes,
                     Sharing sharing);

/// A line for each step.
std::string describe_steps(const Plan& plan);

/// The plan as the compact JSON that is embedded in the kernel's object.
std::string serialize(const Plan& plan);
Plan parse_plan(std::string_view text);

/// The contents of `<kernel_name>.json`: the plan, the object's name, and a hash of both.
std::string describe_kernel(const Plan& plan, std::string_view object);
/// Reads such a description, and checks that `object` is the one that it was written for.
Plan parse_description(std::string_view text, std::string_view object);

}  // namespace opsmith::detail
