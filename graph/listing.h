#pragma once

// What an IR file shows. A graph is listed node by node, and a plan kernel by kernel; both print through
// this.

#include "opsmith/graph/nodes.h"

namespace opsmith::detail {

enum class SourceMode : uint8_t { full, line };

struct Entry {
  std::string id;  // "%3", or "%para1_x". A later output is "%3#1".
  std::string name;
  std::string op;
  std::vector<std::string> arguments;
  std::vector<int> sections;  // Those that it runs.
  std::string attributes;
  std::vector<std::string> types;    // As the user sees them, and then perhaps as the device stores them.
  std::vector<const Node*> members;  // Several, if it is fused.
  std::optional<int> arrow;          // Its depth among the calls that failed.
};

struct Section {
  std::string name;
  std::vector<Entry> parameters;
  std::vector<Entry> entries;
  std::vector<std::string> outputs;
};

/// It points into the graph that it lists.
struct Listing {
  std::vector<Section> sections;
  std::vector<Entry> weights;
  std::vector<std::pair<std::string, std::string>> options;
};

/// A node with no entry in `types` shows `<null>`. Each of `failed` gets an arrow.
Listing list_graph(const Graph& graph, const NodeTypes& types, const std::vector<int>& failed = {});
/// With the declared types.
Listing list_graph(const Graph& graph);

/// "(<f32[3]>, <f32[3]>) -> (<f32[3]>)"
std::string signature_text(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs);
std::string arrow_line(int depth);

std::string to_ir(const Listing& listing, SourceMode mode);
std::string to_dot(const Listing& listing);

}  // namespace opsmith::detail
