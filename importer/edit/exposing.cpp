// Makes outputs of a model's intermediate values.

#include <algorithm>

#include "opsmith/base/text.h"
#include "opsmith/importer/file/onnx_file.h"
#include "opsmith/importer/file/torch_metadata.h"

namespace opsmith {

using namespace detail;
using proto::Text;

namespace {

/// Every name that a user may know a tensor of the main graph by. Its own comes first.
std::map<Text, Text> tensors_by_name(const proto::Graph& graph) {
  std::map<Text, Text> tensors;
  for (const proto::Node& node : graph.nodes) {
    if (node.outputs.empty()) continue;
    for (const TorchModule& module : modules_of(node)) {
      tensors[module.path] = node.outputs[0];  // The last wins.
    }
  }
  for (const proto::Node& node : graph.nodes) {
    if (!node.outputs.empty()) tensors[node.name] = node.outputs[0];
  }
  for (const proto::Node& node : graph.nodes) {
    for (const Text output : node.outputs) tensors[output] = output;
  }
  for (const ValueInfo& input : graph.inputs) tensors[input.name] = input.name;
  for (const proto::Tensor& tensor : graph.initializers) tensors[tensor.name] = tensor.name;
  tensors.erase("");
  return tensors;
}

}  // namespace

OnnxModel OnnxModel::with_outputs(const std::vector<std::string>& names, Location caller) const {
  if (names.empty()) return *this;
  const std::shared_ptr<OnnxFile> file = OnnxFile::derived_from(file_);
  const std::map<Text, Text> tensors = tensors_by_name(file_->graph);
  std::set<std::string> present;
  for (const ValueInfo& output : file->graph.outputs) present.insert(output.name);
  for (const std::string& name : names) {
    if (!present.insert(name).second) continue;
    if (!tensors.contains(name)) {
      std::vector<std::string> known;
      known.reserve(tensors.size());
      for (const auto& [other, tensor] : tensors) known.emplace_back(other);
      fail_at(
          caller,
          "{}: got the name `{}`, expected that of a tensor, a node or a module outside any branch or loop{}",
          file->name, name, spelling_advice(name, known));
    }
    file->graph.outputs.push_back({name});
    file->output_tensors[name] = tensors.at(name);
  }
  return OnnxModel(file);
}

}  // namespace opsmith
