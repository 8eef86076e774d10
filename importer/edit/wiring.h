#pragma once

#include <unordered_map>
#include <unordered_set>

#include "opsmith/importer/file/onnx_file.h"

namespace opsmith::detail {

/// Which node writes each name of one ONNX graph, and which read it. Nodes go by their positions.
class Wiring {
 public:
  /// What a value depends on.
  enum class Kind : uint8_t {
    literal,  // Sizes and small constants, which belong to a formula.
    weight,
    data,
  };

  Wiring(const OnnxFile& file, const proto::Graph& graph, const proto::Opsets& opsets,
         const Wiring* outer = nullptr);

  const proto::Node& node(int position) const { return graph.nodes[position]; }
  int size() const { return static_cast<int>(graph.nodes.size()); }
  std::optional<int> writer(proto::Text name) const;
  /// A node counts as reading all that its own graphs do.
  const std::vector<int>& readers(proto::Text name) const;
  Kind kind(proto::Text name) const;
  /// Of an initializer or a `Constant`.
  std::optional<Array> constant(proto::Text name) const;
  /// "node `add`" or "the graph's outputs", if something other than `members` reads its elements.
  std::optional<std::string> use_outside(proto::Text name, const std::unordered_set<int>& members) const;

  const OnnxFile& file;
  const proto::Graph& graph;
  const proto::Opsets& opsets;

 private:
  void add_reader(const proto::Node& node, int position);

  const Wiring* outer_;
  std::unordered_map<proto::Text, int> writers_;
  std::unordered_map<proto::Text, std::vector<int>> readers_;
  std::unordered_map<proto::Text, const proto::Tensor*> initializers_;
  std::unordered_map<proto::Text, Kind> kinds_;
  std::unordered_set<proto::Text> outputs_;
};

/// "MatMul", or "com.example::Snake".
std::string type_of(const proto::Node& node);
/// "node `dense` (MatMul)"
std::string label_of(const proto::Node& node);

/// Some nodes that one call of an operator can stand for.
struct Match {
  std::vector<int> nodes;  // In order.
  std::string name;
  std::vector<proto::Text> inputs;
  std::vector<proto::Text> outputs;
  proto::Attributes attributes = {};
};

}  // namespace opsmith::detail
