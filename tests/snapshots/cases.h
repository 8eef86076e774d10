#pragma once

// Formulas and small models that between them reach every rewrite, fusion and rule.

#include "support/graphs.h"

namespace opsmith::testing {

struct FormulaCase {
  const char* name;
  std::function<std::vector<Tensor>()> results;
  BuildConfig config = {};
};

/// What needs constant weights, or a loop.
struct ModelCase {
  const char* name;
  std::function<Values(GraphBuilder&)> body;
};

std::vector<FormulaCase> formula_cases();
std::vector<ModelCase> model_cases();

}  // namespace opsmith::testing
