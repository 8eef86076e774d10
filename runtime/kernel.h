#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "opsmith/base/array.h"
#include "opsmith/base/layout.h"
#include "opsmith/base/target.h"
#include "opsmith/runtime/device_array.h"

namespace opsmith {

namespace detail {
struct KernelState;
}

/// One entry of a kernel's `tensor_list`.
struct Parameter {
  std::string name;
  bool is_output = false;
  DType dtype = f32;
  Shape shape;  // In `format`.
  Format format = Format::ND;
  bool is_packed = false;  // Bools at one bit each.
  Shape ori_shape = {};    // As the formula indexes it.
  Format ori_format = Format::ND;
  std::optional<int> updates = std::nullopt;  // The position of an input that may be the same array.

  /// The type of the array that holds it: for packed bools, bytes.
  DType stored_dtype() const { return is_packed ? u8 : dtype; }
  Shape stored_shape() const { return is_packed ? packed_shape(shape) : shape; }
};

/// A compiled operator. Copies share the code, and any number of threads may call it at once.
///
/// Symbolic sizes are read off the arrays' shapes. `sizes` gives those that no shape determines,
/// such as the length of a row of packed bools.
class Kernel {
 public:
  /// Reads back what `build` wrote. `path` is `DIR/NAME`, or either of `DIR/NAME.json` and `DIR/NAME.o`.
  static Kernel load(const std::filesystem::path& path, Location caller = {});

  /// Runs on the caller's arrays: one per parameter, inputs first. Nothing is written if they are wrong.
  void operator()(const std::vector<Array>& arguments, const Sizes& sizes = {}, Location caller = {}) const;
  /// Allocates the outputs, runs, and returns them. It never changes an input.
  std::vector<Array> run(const std::vector<Array>& inputs, const Sizes& sizes = {},
                         Location caller = {}) const;
  /// Runs on the caller's arrays where they are, which is on one GPU of the kind that it was built for. The
  /// work is queued on that `CUstream`, or on the default one.
  void call_on_device(const std::vector<DeviceArray>& arguments, const Sizes& sizes = {},
                      void* cuda_stream = nullptr, Location caller = {}) const;

  const std::string& name() const;
  Target target() const;
  /// Where its calls run: the GPU that it was built for, if that can be used.
  Device device() const;
  const std::vector<Parameter>& parameters() const;
  /// The symbolic sizes, in order of first use.
  const std::vector<std::string>& symbols() const;
  /// How many parallel loops one run takes: 1 if everything fused.
  int launch_count() const;

 private:
  friend struct detail::KernelState;
  explicit Kernel(std::shared_ptr<const detail::KernelState> state) : state_(std::move(state)) {}

  std::shared_ptr<const detail::KernelState> state_;
};

/// How many threads run a kernel, the caller's included. The default is `OPSMITH_NUM_THREADS`, or else the
/// CPUs that this process may use. Results do not depend on it.
int thread_count();
void set_thread_count(int count, Location caller = {});

}  // namespace opsmith
