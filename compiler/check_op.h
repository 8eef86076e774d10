#pragma once

#include "opsmith/base/target.h"
#include "opsmith/dsl/attribute.h"
#include "opsmith/dsl/tensor.h"

namespace opsmith {

/// How to make up one input. A list input repeats its name.
struct CheckInput {
  std::string name;
  Shape shape;                                // Its symbols take many sizes.
  std::optional<DType> dtype = std::nullopt;  // By default, each of those under test.
  /// Keeps its values within these, with no special ones, as indices or probabilities need.
  std::optional<std::pair<double, double>> values = std::nullopt;
};

struct CheckOptions {
  std::vector<CheckInput> inputs = {};  // By default, each required input is [m, n].
  Attributes attributes = {};
  std::vector<DType> dtypes = {};  // By default, all that the operator accepts.
  /// The error allowed, relative to the element plus a typical one, where the formula has a math function or
  /// a float sum. By default 256 ULP, or 2 for 16-bit floats. Any other formula has to match exactly.
  std::optional<double> tolerance = std::nullopt;
  Target target = Target::host;
  /// Turn it off for a gradient that is not meant to be the slope, as a straight-through one is not.
  bool gradient = true;
};

struct CheckReport {
  std::vector<DType> dtypes;  // Those that were tested.
  int kernels = 0;
  int comparisons = 0;
  int gradient_comparisons = 0;       // With finite differences.
  std::vector<std::string> failures;  // At most one for each kernel.

  bool passed() const { return failures.empty(); }
};

std::string to_string(const CheckReport& report);

/// Holds a registered operator's kernels to the interpreter: for each dtype, and for f32 in both modes, with
/// symbolic and with fixed sizes, on empty and awkward sizes, and on zeros, infinities and NaN. Where the
/// interpreter refuses the sizes or the data, the kernel has to refuse them too.
///
/// If it works in f64, its gradient is held to finite differences, and the backward kernel to the
/// interpreter.
///
/// Both sides share the formula, so this cannot tell whether that is the one you meant.
CheckReport check_op(const std::string& op, const CheckOptions& options = {}, Location caller = {});

}  // namespace opsmith
