#pragma once

// The inside of `OnnxModel`.

#include <deque>
#include <functional>
#include <mutex>

#include "opsmith/base/files.h"
#include "opsmith/importer/file/proto.h"

namespace opsmith::detail {

/// What `ai.onnx.ml` gives for a key that it does not know, by default.
inline constexpr proto::Text unused_label = "_Unused";

struct OnnxFile {
  /// The elements of a tensor, with no copy unless it lists them one by one.
  Array array_of(const proto::Tensor& tensor) const;
  Array array_of(proto::Text name, const proto::Attribute& attribute) const;
  /// Of one of its strings, in their table.
  int64_t position_of(proto::Text text) const;
  /// The file's own, and those of each side file. Throws if one cannot be read.
  std::vector<std::string_view> all_bytes() const;

  /// A copy to edit.
  static std::shared_ptr<OnnxFile> derived_from(const std::shared_ptr<const OnnxFile>& file);
  /// Keeps a text for the messages to point into.
  proto::Text keep(std::string text) { return texts.emplace_back(std::move(text)); }

  std::string name;            // For errors.
  std::filesystem::path path;  // Empty for bytes.
  std::filesystem::path folder;
  SharedBytes contents;
  proto::Model model;
  proto::Graph graph;

  // What editing adds.
  std::shared_ptr<const OnnxFile> parent;
  std::deque<std::string> texts;
  std::vector<ReplacedNode> replaced_nodes;
  std::map<std::string, Array, std::less<>> given_tensors;  // In the place of initializers.
  std::map<std::string, proto::Text> output_tensors;  // Of the outputs that are named for something else.

  mutable std::mutex mutex;
  mutable std::map<std::filesystem::path, SharedBytes> side_files;
};

/// Those of subgraphs and functions too.
void for_each_node(const OnnxFile& file, const std::function<void(const proto::Node&)>& visit);
void for_each_tensor(const OnnxFile& file, const std::function<void(const proto::Tensor&)>& visit);

/// Those that a run has to give, or else those that it may.
std::vector<ValueInfo> inputs_of(const proto::Graph& graph, bool with_defaults);

/// A file that holds one `TensorProto`.
Array read_onnx_tensor(const std::filesystem::path& path);

}  // namespace opsmith::detail
