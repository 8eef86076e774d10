#pragma once

#include "opsmith/compiler/compile.h"
#include "opsmith/runtime/context.h"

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

  explicit operator bool() const { return !difference; }
};

/// Runs the graph fused and unfused, and holds each node of the unfused run to the interpreter on that node's
/// own inputs. Floats may differ by rounding: by a share of the tensor's largest element that depends on the
/// dtype.
Verification verify(const Graph& graph, const std::vector<Array>& inputs, const CompileOptions& options = {},
                    const Context& context = {}, Location caller = {});

std::string to_string(const Verification& verification);

}  // namespace opsmith
