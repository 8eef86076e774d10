#pragma once

// The inside of `OnnxModel`.

#include <mutex>

#include "opsmith/base/files.h"
#include "opsmith/importer/proto.h"

namespace opsmith::detail {

struct OnnxFile {
  /// The elements of a tensor, with no copy unless it lists them one by one.
  Array array_of(const proto::Tensor& tensor) const;
  /// The file's own, and those of each side file. Throws if one cannot be read.
  std::vector<std::string_view> all_bytes() const;

  std::string name;            // For errors.
  std::filesystem::path path;  // Empty for bytes.
  std::filesystem::path folder;
  SharedBytes contents;
  proto::Model model;
  proto::Graph graph;

  mutable std::mutex mutex;
  mutable std::map<std::filesystem::path, SharedBytes> side_files;
};

/// A file that holds one `TensorProto`.
Array read_onnx_tensor(const std::filesystem::path& path);

}  // namespace opsmith::detail
