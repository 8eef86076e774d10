#include "opsmith/importer/file/torch_metadata.h"

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

using proto::Text;

Text metadata_of(const proto::Node& node, const char* key) {
  return node.metadata.contains(key) ? node.metadata.at(key) : "";
}

}  // namespace

std::vector<TorchModule> modules_of(const proto::Node& node) {
  // Each level is "path: class", and the last is the operation itself.
  std::vector<TorchModule> modules;
  Text rest = metadata_of(node, "namespace");
  for (size_t slash = rest.find('/'); slash != Text::npos; slash = rest.find('/')) {
    const Text level = rest.substr(0, slash);
    const size_t colon = level.find(": ");
    modules.push_back({level.substr(0, colon), colon == Text::npos ? Text() : level.substr(colon + 2)});
    rest.remove_prefix(slash + 1);
  }
  return modules;
}

std::string python_line(const proto::Node& node) {
  // Each frame is `File "net.py", line 12, in forward`.
  std::string line;
  const Text trace = metadata_of(node, "pkg.torch.onnx.stack_trace");
  for (size_t start = trace.find("File \""); start != Text::npos; start = trace.find("File \"", start + 1)) {
    const Text frame = trace.substr(start + 6, trace.find('\n', start) - start - 6);
    const size_t quote = frame.find("\", line ");
    const bool is_a_layer = frame.find("/torch/") != Text::npos;
    if (quote == Text::npos || (!line.empty() && is_a_layer)) continue;
    line = formatted("{}:{}", frame.substr(0, quote),
                     frame.substr(quote + 8, frame.find(',', quote + 8) - quote - 8));
  }
  return line;
}

std::string python_scope(const proto::Node& node) {
  std::vector<std::string> parts;
  if (const std::vector<TorchModule> modules = modules_of(node); !modules.empty()) {
    const auto& [path, type] = modules.back();
    parts.push_back(formatted("{}{}{}", path, path.empty() || type.empty() ? "" : ": ", type));
  }
  if (const std::string line = python_line(node); !line.empty()) parts.push_back("(" + line + ")");
  return joined(parts, " ");
}

}  // namespace opsmith::detail
