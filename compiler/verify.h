#pragma once

#include "opsmith/compiler/inference_session.h"

namespace opsmith {

struct Verification {
  struct Difference {
    std::string node;
    std::string source;
    std::string detail;  // Which two disagree, and at which element.
  };

  std::optional<Difference> difference;  // At the first node that has one.
  int interpreted_values = 0;
  int sampled_values = 0;  // Of those, the ones that were too large to interpret whole.
  int fused_values = 0;    // Those that the fused model stores, and so can be compared.

  // These can show a wrong formula, which the three runs share. Each is at the first tensor that has one.
  std::optional<Difference> from_original;  // The model before its replacements.
  std::optional<Difference> from_expected;
  std::optional<Difference> first_nan;  // It is no failure: a model may mask it later.
  int original_values = 0;
  int expected_values = 0;

  explicit operator bool() const { return !difference && !from_original && !from_expected; }
};

/// Runs the graph fused and unfused, and holds each node of the unfused run to the interpreter on that node's
/// own inputs. Floats may differ by rounding: by a share of the tensor's largest element that depends on the
/// dtype.
Verification verify(const Graph& graph, const std::vector<Array>& inputs, const CompileOptions& options = {},
                    const Context& context = {}, Location caller = {});

/// Values from outside, such as PyTorch's.
struct Expectation {
  /// By the names that `OnnxModel::with_outputs` takes. Those of the model's inputs serve as inputs.
  Feeds values = {};
  /// An element may be off by `atol + rtol * |expected|`. With neither, it may by what rounding explains.
  std::optional<double> rtol = std::nullopt;
  std::optional<double> atol = std::nullopt;
};

/// Also compares with the expected values, and with the model as it was before any replacements. Without
/// expected values, it makes up the inputs that are not given.
Verification verify(const InferenceSession& session, const Feeds& inputs = {},
                    const Expectation& expectation = {}, Location caller = {});

std::string to_string(const Verification& verification);

}  // namespace opsmith
