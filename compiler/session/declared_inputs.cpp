#include "opsmith/compiler/session/declared_inputs.h"

#include <algorithm>

#include "opsmith/base/text.h"
#include "opsmith/importer/file/branch_inputs.h"
#include "opsmith/importer/file/onnx_file.h"
#include "opsmith/ops/onnx/element_types.h"

namespace opsmith::detail {

std::vector<ValueInfo> infos_of(const std::vector<Parameter>& parameters) {
  std::vector<ValueInfo> infos;
  for (const Parameter& parameter : parameters) {
    std::vector<DeclaredSize> shape;
    for (const Dim& size : parameter.shape) {
      shape.push_back({size.constant().value_or(-1), size.is_constant() ? "" : to_string(size)});
    }
    const std::string type = ops::onnx::element_type_name(ops::onnx::element_type_of(parameter.dtype));
    infos.push_back({parameter.name, "tensor(" + type + ")", parameter.dtype, shape});
  }
  return infos;
}

std::string described(const ValueInfo& info) {
  if (!info.dtype || !info.shape) return info.dtype ? to_string(*info.dtype) : info.type;
  std::vector<std::string> sizes;
  for (const auto& [value, name, denotation] : *info.shape) {
    sizes.push_back(value >= 0 ? std::to_string(value) : name.empty() ? "?" : name);
  }
  return formatted("{}[{}]", *info.dtype, joined(sizes));
}

void check_type(const ValueInfo& input, const Array& array) {
  const auto fits = [](const DeclaredSize& size, int64_t value) {
    return size.value < 0 || size.value == value;
  };
  if (input.dtype != array.dtype() ||
      (input.shape && !std::ranges::equal(*input.shape, array.shape(), fits))) {
    fail("input `{}`: got {}, expected {}", input.name, array, described(input));
  }
}

bool contradicts_names(const std::vector<ValueInfo>& inputs, const Feeds& feeds) {
  std::map<std::string, int64_t> sizes;
  for (const ValueInfo& input : inputs) {
    const auto feed = feeds.find(input.name);
    if (feed == feeds.end()) continue;
    const std::vector<DeclaredSize> shape = input.shape.value_or(std::vector<DeclaredSize>());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string& name = shape[axis].name;
      const int64_t size = feed->second.shape()[axis];
      if (!name.empty() && sizes.emplace(name, size).first->second != size) return true;
    }
  }
  return false;
}

std::vector<ValueInfo> with_names_by_branch(std::vector<ValueInfo> inputs, const OnnxModel& model) {
  const auto branches = sole_readers((*model).graph);
  for (ValueInfo& input : inputs) {
    if (!input.shape || !branches.contains(input.name)) continue;
    for (DeclaredSize& size : *input.shape) {
      if (!size.name.empty()) {
        size.name += formatted(" in {}", static_cast<const void*>(branches.at(input.name)));
      }
    }
  }
  return inputs;
}

void replace_shapes(std::vector<ValueInfo>& inputs, const std::map<std::string, Shape>& shapes) {
  std::map<std::string, int64_t> fixed;
  for (ValueInfo& input : inputs) {
    const auto given = shapes.find(input.name);
    if (given == shapes.end()) continue;
    const std::vector<DeclaredSize> declared = input.shape.value_or(std::vector<DeclaredSize>());
    for (size_t axis = 0; axis < std::min(declared.size(), given->second.size()); ++axis) {
      const int64_t size = given->second[axis].constant().value_or(-1);
      if (size >= 0 && !declared[axis].name.empty()) fixed.emplace(declared[axis].name, size);
    }
    input.shape = infos_of({{.shape = given->second}})[0].shape;
  }
  for (ValueInfo& input : inputs) {
    if (!input.shape || shapes.contains(input.name)) continue;
    for (DeclaredSize& size : *input.shape) {
      size = fixed.contains(size.name) ? DeclaredSize{fixed[size.name], ""} : size;
    }
  }
}

Shape open_shape(const ValueInfo& input, const Array& array) {
  Shape shape = std::vector<Dim>(array.shape().size(), -1);
  for (size_t axis = 0; input.shape && axis < shape.size(); ++axis) shape[axis] = (*input.shape)[axis].value;
  return shape;
}

}  // namespace opsmith::detail
