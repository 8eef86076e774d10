// Gives a model other weights, and fixes its open sizes.

#include <algorithm>

#include "opsmith/base/text.h"
#include "opsmith/importer/file/onnx_file.h"
#include "opsmith/ops/onnx/element_types.h"

namespace opsmith {

using namespace detail;

OnnxModel OnnxModel::with_initializers(const std::map<std::string, Array>& arrays, Location caller) const {
  if (arrays.empty()) return *this;
  const std::shared_ptr<OnnxFile> file = OnnxFile::derived_from(file_);
  for_each_tensor(*file, [&](const proto::Tensor& tensor) {
    const auto given = arrays.find(std::string(tensor.name));
    if (given == arrays.end()) return;
    const DType dtype = ops::onnx::dtype_from(tensor.element_type);
    if (given->second.dtype() != dtype || given->second.shape() != tensor.shape) {
      fail_at(caller, "{}: initializer `{}`: got {}, expected {}", file->name, tensor.name, given->second,
              to_string(dtype, tensor.shape));
    }
    file->given_tensors.insert(*given);
  });
  return OnnxModel(file);
}

OnnxModel OnnxModel::with_sizes(const Sizes& by_name, const Sizes& by_denotation, Location caller) const {
  if (by_name.empty() && by_denotation.empty()) return *this;
  const std::shared_ptr<OnnxFile> file = OnnxFile::derived_from(file_);
  const auto fix = [&](DeclaredSize& size, const Sizes& sizes, const std::string& key) {
    const auto given = sizes.find(key);
    if (key.empty() || given == sizes.end()) return;
    if (given->second < 0 || (size.value >= 0 && size.value != given->second)) {
      fail_at(caller, "{}: the size `{}`: got {}, expected {}", file->name, key, given->second,
              size.value >= 0 ? std::to_string(size.value) : "at least 0");
    }
    size = {given->second};
  };
  for (std::vector<ValueInfo>* infos : {&file->graph.inputs, &file->graph.outputs}) {
    for (ValueInfo& info : *infos) {
      if (!info.shape) continue;
      for (DeclaredSize& size : *info.shape) {
        const DeclaredSize declared = size;
        fix(size, by_name, declared.name);
        fix(size, by_denotation, declared.denotation);
      }
    }
  }
  return OnnxModel(file);
}

}  // namespace opsmith
