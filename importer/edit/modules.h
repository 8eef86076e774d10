#pragma once

#include "opsmith/dsl/ir/operator.h"
#include "opsmith/importer/edit/wiring.h"

namespace opsmith::detail {

/// Each call of the PyTorch modules that have this class or this path, with its inputs in the order of
/// `op`'s.
std::vector<Match> find_module_calls(const Wiring& graph, std::string_view what, const Operator& op);

}  // namespace opsmith::detail
