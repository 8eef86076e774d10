#pragma once

#include "opsmith/codegen/build.h"
#include "opsmith/dsl/ir/call.h"

namespace opsmith::detail {

/// A `tensor_list`, checked against its schedule and split in two.
struct Signature {
  std::vector<Tensor> inputs;
  std::vector<Tensor> results;
};

Signature check_tensor_list(const Call& call, const std::vector<Tensor>& tensor_list,
                            const Schedule& schedule);

std::vector<Parameter> parameters_of(const Signature& signature, bool packs_bools);

/// The symbolic sizes in order of first use: in the arguments' shapes, and then in the formula.
std::vector<std::string> symbols_of(const Signature& signature);

}  // namespace opsmith::detail
