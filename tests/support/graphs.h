#pragma once

#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {

/// With no cache, and the checker after every pass.
inline CompileOptions checked(CompileOptions options = {}) {
  if (!options.cache_dir) options.cache_dir = "";
  options.check_every_pass = true;
  return options;
}

struct GraphTrial {
  int kernels = -1;  // Checked unless it is -1.
  std::vector<Sizes> sizes = {{}};
  Data data = Data::moderate;
  double tolerance = 2e-5;  // Against the interpreter, as a share of the largest element.
  bool same_bits = true;    // Whether fused and unfused have to agree exactly. If not, the tolerance applies.
  CompileOptions options = {};
};

/// Holds the fused model to the unfused one, both to the interpreter, and all three to the inferred shapes.
::testing::AssertionResult fuses_rightly(const Graph& graph, const GraphTrial& trial = {});

/// Made-up inputs.
std::vector<Array> inputs_for(const Model& model, const Sizes& sizes = {}, Data data = Data::moderate);

/// A graph whose outputs are what `body` returns.
Graph graph_of(const std::function<Values(GraphBuilder&)>& body);

inline Value weight(GraphBuilder& g, const std::vector<int64_t>& shape, DType dtype = f32) {
  return g.weight("", make_data(dtype, shape, Data::moderate, g.graph().nodes.size() + 100));
}

}  // namespace opsmith::testing
