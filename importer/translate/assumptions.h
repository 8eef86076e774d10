#pragma once

// A rank may depend on a test of sizes, as that of `Squeeze` does on whether a size is 1. A graph is built
// for one answer, checks it as it runs, and serves every size that gives that answer.
//
//   the sizes come from    the answer is
//   the inputs' shapes     asked of the session, which works it out for each run
//   data                   taken to be no. If the check fails, the session runs a graph that takes it to be yes

#include "opsmith/dsl/expr.h"
#include "opsmith/importer/onnx.h"

namespace opsmith::detail {

/// Where a symbol is found among the inputs' shapes.
struct SizePlace {
  std::string input;
  int axis;
};

/// Its text, and the way to answer it.
std::pair<std::string, ShapeQuestion> question_about(const Expr& condition,
                                                     const std::map<std::string, SizePlace>& places);

/// The error of a run in which the answer is the other one.
std::string failure_of_assumption(const std::string& question, bool answer);
/// The question, if that is the error of a run whose graph took its answer to be no.
std::optional<std::string> wrongly_denied(const Error& error);

}  // namespace opsmith::detail
