#pragma once

// The parts of ONNX's messages that the importer uses. Every view points into the bytes that were parsed.

#include <map>
#include <memory>

#include "opsmith/dsl/attribute.h"
#include "opsmith/importer/onnx.h"

namespace opsmith::detail::proto {

using Text = std::string_view;
using Properties = std::map<Text, Text>;
using Opsets = std::map<Text, int64_t>;  // By domain, with "" for the standard one.

constexpr int string_type = 8;  // Among the types of elements.

struct Tensor {
  Text name;
  int64_t element_type = 0;
  std::vector<int64_t> shape;
  std::optional<Text> raw;
  std::optional<Properties> external;
  std::vector<Text> strings;
  Text message;  // For `listed_elements`.
  /// A sparse tensor's values, and then their places.
  std::vector<Tensor> sparse_parts;
};

struct Graph;

struct Attribute {
  std::optional<opsmith::Attribute> plain;
  DType number_type = i64;
  bool is_list = false;
  std::vector<Text> strings;
  std::optional<Tensor> tensor;
  std::shared_ptr<const Graph> graph;
  Text reference;  // To an attribute of the function that the node is in.
};
using Attributes = std::map<Text, Attribute>;

/// What makes a node the replacement of others. Those stay, unread, to say which types it has to give.
struct Substitute {
  std::string what;
  size_t original_count = 0;  // Their outputs are this many inputs of the node's, after its own.
  std::string uses;           // What reads each of its outputs.
};

struct Node {
  Text name;
  Text op;
  Text domain;
  Text overload;
  std::vector<Text> inputs;
  std::vector<Text> outputs;
  Attributes attributes;
  Properties metadata;
  std::shared_ptr<const Substitute> substitute;
};

struct Graph {
  Text name;
  Text doc;
  std::vector<Node> nodes;
  std::vector<Tensor> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

struct Function {
  Text domain;
  Text overload;
  Graph body;
  Attributes defaults;
  Opsets opsets;
};

struct Model {
  std::optional<Graph> graph;
  Opsets opsets;
  std::vector<Function> functions;
  ModelMetadata metadata;
};

Model parse_model(Text bytes);
Tensor parse_tensor(Text bytes);
/// The stored bits of the elements that a tensor lists one by one.
std::vector<uint64_t> listed_elements(const Tensor& tensor);

}  // namespace opsmith::detail::proto
