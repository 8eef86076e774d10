#pragma once

// What PyTorch's exporter records on each node.

#include "opsmith/importer/file/proto.h"

namespace opsmith::detail {

struct TorchModule {
  proto::Text path;  // "layer1.0", or empty for the model itself.
  proto::Text type;  // "net.Block"
};

/// The modules that the node is in, outermost first.
std::vector<TorchModule> modules_of(const proto::Node& node);
/// "net.py:12". PyTorch's own layers say less than their caller, and are passed over.
std::string python_line(const proto::Node& node);
/// The innermost module and the line: "layer1.0: net.Block (net.py:12)".
std::string python_scope(const proto::Node& node);

}  // namespace opsmith::detail
