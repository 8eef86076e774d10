#include "opsmith/importer/file/boundary.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

std::vector<std::string> strings_in(const OnnxFile& file) {
  std::set<std::string> strings;
  for_each_tensor(file, [&](const proto::Tensor& tensor) {
    for (const proto::Text text : tensor.strings) strings.emplace(text);
  });
  for_each_node(file, [&](const proto::Node& node) {
    for (const auto& [name, attribute] : node.attributes) {
      if (!attribute.plain || name.find("string") == proto::Text::npos) continue;
      strings.insert(attribute.strings.begin(), attribute.strings.end());
    }
    if (node.op == "LabelEncoder" || node.op == "CategoryMapper") strings.emplace(unused_label);
  });
  return {strings.begin(), strings.end()};
}

/// Those of the `ZipMap` that makes an output.
std::vector<int64_t> keys_of(const OnnxFile& file, proto::Text output) {
  for (const proto::Node& node : file.graph.nodes | std::views::reverse) {
    if (node.outputs != std::vector{output}) continue;
    if (node.op == "Identity" && node.inputs.size() == 1) output = node.inputs[0];
    for (const auto& [name, attribute] : node.op == "ZipMap" ? node.attributes : proto::Attributes()) {
      const Array keys = file.array_of(name, attribute);
      if (keys.size() > 0) return {keys.data<int64_t>(), keys.data<int64_t>() + keys.size()};
    }
    if (node.op != "Identity") break;
  }
  return {};
}

}  // namespace

void describe_boundary(OnnxFile& file) {
  ModelMetadata& metadata = file.model.metadata;
  metadata.strings = strings_in(file);
  for (const bool is_output : {false, true}) {
    const std::vector<ValueInfo> infos =
        is_output ? file.graph.outputs : inputs_of(file.graph, /*with_defaults=*/false);
    for (size_t i = 0; i < infos.size(); ++i) {
      const bool has_maps = infos[i].type.starts_with("seq(map");
      if (!has_maps && !is_counted(infos[i]) && !holds_strings(infos[i])) continue;
      metadata.spelled_out.push_back({infos[i].name, infos[i].type, is_output, static_cast<int>(i),
                                      has_maps ? keys_of(file, infos[i].name) : std::vector<int64_t>()});
    }
  }
}

ValueInfo element_of(const ValueInfo& info, size_t position) {
  ValueInfo element = info;
  element.name = formatted("{}[{}]", info.name, position);
  element.type = info.type.substr(std::min(info.type.rfind("tensor("), info.type.size()));
  element.type.resize(element.type.find(')') + 1);
  for (size_t axis = 0; element.shape && axis < element.shape->size(); ++axis) {
    (*element.shape)[axis].name.clear();
  }
  return element;
}

std::optional<ValueInfo> part_named(const ValueInfo& info, const std::string& name) {
  if (!is_counted(info) || !name.starts_with(info.name + "[")) return std::nullopt;
  if (name == count_name(info)) return ValueInfo{name, "tensor(int64)", i64, std::vector<DeclaredSize>()};
  size_t position = 0;
  std::from_chars(name.data() + info.name.size() + 1, name.data() + name.size(), position);
  const ValueInfo element = element_of(info, position);
  return element.name == name ? std::optional(element) : std::nullopt;
}

}  // namespace opsmith::detail
