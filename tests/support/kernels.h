#pragma once

// Holds kernels to the interpreter. Two variables point all of these tests at another CPU:
// OPSMITH_TEST_TARGET names the target, and OPSMITH_TEST_RUNNER a command that starts `run_kernel` for it.

#include <gtest/gtest.h>

#include "opsmith/opsmith.h"

namespace opsmith {
inline void PrintTo(DType dtype, std::ostream* out) {
  *out << to_string(dtype);
}  // NOLINT: GoogleTest's name.
}  // namespace opsmith

namespace opsmith::testing {

enum class Data : uint8_t {
  moderate,  // Floats in [-4, 4), integers in [-20, 20].
  awkward,   // Zeros, infinities, NaN, subnormals, ties and the ends of each range, among random bits.
  whole,     // Small whole numbers, whose sums are exact in any order.
};

struct Trial {
  std::vector<Sizes> sizes = {{}};
  Data data = Data::moderate;
  double ulps = 0;  // With no tolerance at all, the bits have to match; any NaN matches any other.
  double absolute = 0;
  ImplMode impl_mode = ImplMode::high_performance;
  bool packs_bools = false;
  int launches = 0;  // Checked unless it is 0.
  std::vector<Knob> knobs = {};
};

/// For sums: whole numbers, which have to match but for the sign of 0.
inline Trial exact(std::vector<Sizes> sizes = {{}}, int launches = 0) {
  return {.sizes = std::move(sizes), .data = Data::whole, .absolute = 1e-30, .launches = launches};
}

inline Tensor input(const Shape& shape, DType dtype = f32) { return placeholder(shape, dtype); }

/// `symbol` at every length from 0 to past four of the widest vectors, with `others` fixed.
std::vector<Sizes> every_length(const std::string& symbol, const Sizes& others = {}, int64_t last = 70);

Array make_data(DType dtype, const std::vector<int64_t>& shape, Data data, uint64_t seed = 1);
std::vector<Number> values_of(const Array& array);

/// The distance from `exact` in units of the last place that `dtype` has there.
double ulps_between(Number got, Number exact, DType dtype);

/// A kernel for the target under test.
class TestKernel {
 public:
  TestKernel(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results, const Trial& trial = {});

  /// Runs twice: with an unmapped page just before each buffer, and with one just after. The second
  /// time, a result that may update an input does.
  std::vector<Array> run(const std::vector<Array>& inputs, const Sizes& sizes = {}) const;
  const Kernel& kernel() const { return kernel_; }

 private:
  std::shared_ptr<class TemporaryFolder> folder_;
  Kernel kernel_;
};

::testing::AssertionResult agrees_with_interpreter(const std::vector<Tensor>& results,
                                                   const Trial& trial = {});

/// Holds both the interpreter and a kernel to values that were worked out without either.
class WorkedExample : public ::testing::Test {
 protected:
  /// An input that holds `values`, or else 0, 1, 2 and so on.
  Tensor data(const TensorDesc& desc, const std::vector<Number>& values = {});

  /// To within a few f32 roundings.
  ::testing::AssertionResult gives(const Tensor& result, const std::vector<Number>& expected) const;

 private:
  std::vector<Feed> feeds_;
};

}  // namespace opsmith::testing
