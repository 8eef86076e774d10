#pragma once

#include <filesystem>

#include "opsmith/dsl/attribute.h"
#include "opsmith/dsl/tensor_desc.h"
#include "opsmith/runtime/kernel.h"
#include "opsmith/schedules/schedule.h"

namespace opsmith {

namespace detail {

/// What a `BuildConfig` starts from. Inside a definition function that `build_op` called, they are its own.
struct BuildDefaults {
  std::string name = "kernel";
  ImplMode impl_mode = ImplMode::high_performance;
  bool bool_storage_as_1bit = false;
  Target target = Target::host;
  bool print_ir = false;
  bool need_build = true;
  std::filesystem::path output_dir = "kernel_meta";
  std::vector<Knob> knobs = {};
  Device device = Device::cpu;
};
const BuildDefaults& build_defaults();

}  // namespace detail

struct BuildConfig {
  /// At most 200 letters, digits and underscores, not starting with a digit.
  std::string name = detail::build_defaults().name;
  /// The kernel's arguments: the placeholders, and then the schedule's results.
  std::vector<Tensor> tensor_list = {};
  ImplMode impl_mode = detail::build_defaults().impl_mode;
  /// Whether bool arguments are packed as `packed_shape` describes, or take a byte each.
  bool bool_storage_as_1bit = detail::build_defaults().bool_storage_as_1bit;
  Target target = detail::build_defaults().target;
  /// Prints the formula, the schedule and the loops to stdout.
  bool print_ir = detail::build_defaults().print_ir;
  /// If false, it checks and schedules, but compiles and writes nothing.
  bool need_build = detail::build_defaults().need_build;
  /// Where the three files go. If it is empty, the kernel lives in memory only.
  std::filesystem::path output_dir = detail::build_defaults().output_dir;
  /// Overrides on top of the schedule's own.
  std::vector<Knob> knobs = detail::build_defaults().knobs;
  /// For `build_op` only: the format of each result. By default it follows the inputs; see
  /// docs/reference/formats.md.
  std::vector<Format> output_formats = {};
  /// A GPU to make kernels for, beside the CPU's. Calls still take the host's memory. See docs/guide/gpu.md.
  Device device = detail::build_defaults().device;
  /// For `build_op` only: it builds the backward kernel. That takes the inputs and then a cotangent for each
  /// result of floats, and gives a gradient for each input of floats.
  bool gradient = false;
};

/// Compiles a schedule, writes `<name>.o`, `<name>.json` and `<name>.h`, and returns the kernel, ready to
/// call. If it fails, files from an earlier build stay as they were.
Kernel build(const Schedule& schedule, const BuildConfig& config, Location caller = {});

/// An operator's input, by the name that it was registered with. A list input repeats its name.
struct NamedDesc {
  std::string name;
  TensorDesc desc;
};

/// Builds a registered operator from descriptors alone, so `config.tensor_list` is not used.
/// If it has a definition function, that is called, with `config` as the defaults of its `build`.
Kernel build_op(const std::string& op, const std::vector<NamedDesc>& inputs,
                const Attributes& attributes = {}, const BuildConfig& config = {}, Location caller = {});

}  // namespace opsmith
