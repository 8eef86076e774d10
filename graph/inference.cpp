// Inferring every type from the inputs' alone, and reporting where that fails.

#include <algorithm>

#include "opsmith/base/files.h"
#include "opsmith/dsl/shapes/known.h"
#include "opsmith/graph/checker.h"
#include "opsmith/graph/listing.h"
#include "opsmith/graph/sources.h"

namespace opsmith {

using namespace detail;

namespace {

using Kind = Node::Kind;
using Types = std::vector<TensorType>;

bool have_same_elements(const TensorType& a, const TensorType& b) {
  return a.dtype == b.dtype && a.shape == b.shape;
}

/// A declaration that names no format leaves it open.
void check_declaration(const Node& node, const Types& inferred) {
  const auto agrees = [](const TensorType& declared, const TensorType& type) {
    return declared.layout == Layout() ? have_same_elements(declared, type) : declared == type;
  };
  if (!node.types.empty() && !std::ranges::equal(node.types, inferred, agrees)) {
    fail_in(node, "got the declared types ({}), expected ({}), which follow from its inputs",
            joined(node.types), joined(inferred));
  }
}

void check_one_element(const Node& node, const char* what, const std::optional<TensorType>& type,
                       DType dtype) {
  if (type && (type->dtype != dtype || type->shape.element_count() != 1 || !type->layout.is_plain())) {
    fail_in(node, "{}: got {}, expected one {}", what, *type, dtype);
  }
}

class Inference {
 public:
  explicit Inference(const Graph& graph)
      : graph_(graph), members_(members_of(graph)), types_(graph.nodes.size()) {}

  void run() {
    Types inputs;
    for (const int id : graph_.subgraphs[0].parameters) {
      const Node& input = graph_.nodes[id];
      inputs.push_back(type_of(
          placeholder_for(without_contents(input.types[0]), input.name, location_of(input), input.range)));
    }
    infer_subgraph(0, inputs);
  }

  const NodeTypes& types() const { return types_; }
  /// After a failure, the node at each depth of calls. The last is the culprit.
  const std::vector<int>& stack() const { return stack_; }

 private:
  Types infer_subgraph(int id, const Types& arguments) {
    const Subgraph& subgraph = graph_.subgraphs[id];
    for (const int member : members_[id]) types_[member].clear();
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Node& parameter = graph_.nodes[subgraph.parameters[i]];
      check_parent_count(graph_, parameter);
      check_declaration(parameter, {arguments[i]});
      types_[subgraph.parameters[i]] = {arguments[i]};
    }
    for (const int member : members_[id]) {
      stack_.push_back(member);
      Node node = graph_.nodes[member];
      if (node.size_prefix.empty()) node.size_prefix = size_prefix_for(node, member);
      Types inferred = infer_node(node);
      check_declaration(graph_.nodes[member], inferred);
      types_[member] = std::move(inferred);
      stack_.pop_back();
    }
    Types outputs;
    for (const Value& output : subgraph.outputs) {
      outputs.push_back(type_at(output, graph_.nodes[output.node]));
    }
    return outputs;
  }

  const TensorType& type_at(Value value, const Node& reader) const {
    const Types& types = types_[value.node];
    if (value.output >= std::ssize(types)) {
      fail_in(reader, "got output {} of `{}`, expected one below {}", value.output,
              graph_.nodes[value.node].name, types.size());
    }
    return types[value.output];
  }

  Types infer_node(const Node& node) {
    check_parent_count(graph_, node);
    std::vector<std::optional<TensorType>> parents;
    Types arguments;  // Those that a subgraph takes.
    for (const Value& parent : node.parents) {
      parents.push_back(parent.is_absent() ? std::nullopt : std::optional(type_at(parent, node)));
      if (node.kind == Kind::call || (node.kind == Kind::loop && parents.size() > 2)) {
        arguments.push_back(type_at(parent, node));
      }
    }
    if (const std::optional<Array>& value = node.value; value && node.kind == Kind::weight) {
      return {weight_type(node, *value)};
    }
    switch (node.kind) {
      case Kind::call: return infer_subgraph(node.subgraphs[0], arguments);
      case Kind::if_else:
        check_one_element(node, "the condition", parents[0], boolean);
        return infer_branches(node);
      case Kind::loop:
        check_one_element(node, "the most turns", parents[0], i64);
        check_one_element(node, "the condition", parents[1], boolean);
        return infer_loop(node, parents[0], arguments);
      default: return node_out_shape(node, parents);
    }
  }

  /// Only a declaration can say that the elements are in a format.
  static TensorType weight_type(const Node& node, const Array& value) {
    const bool is_described = node.types.size() == 1 && node.types[0].dtype == value.dtype() &&
                              blaming(location_of(node), label_of(node),
                                      [&] { return stored_shape(node.types[0]); }) == Shape(value.shape());
    TensorType type = is_described ? node.types[0] : TensorType{value.dtype(), value.shape()};
    type.contents = type.layout.is_plain() ? contents_of(value) : nullptr;
    return type;
  }

  Types infer_branches(const Node& node) {
    Types first = infer_subgraph(node.subgraphs[0], {});
    const Types second = infer_subgraph(node.subgraphs[1], {});
    if (!std::ranges::equal(first, second, have_same_elements)) {
      fail_in(node, "got ({}) and ({}) from its branches, expected the same types from both", joined(first),
              joined(second));
    }
    std::ranges::transform(first, first.begin(), without_contents);
    return first;
  }

  Types infer_loop(const Node& node, const std::optional<TensorType>& max_trip_count, Types carried) {
    std::ranges::transform(carried, carried.begin(), without_contents);
    const auto with_symbols = [&](Types& types) {
      for (const auto& [i, axis, symbol] : resized_axes(node)) {
        if (i >= types.size() || axis >= types[i].shape.size()) {
          fail_in(node, "got the size `{}` for an axis that it does not carry, expected none", symbol);
        }
        types[i].shape[axis] = Dim(symbol);
      }
    };
    with_symbols(carried);
    Types arguments = carried;
    arguments.insert(arguments.begin(), {i64});
    Types next = infer_subgraph(node.subgraphs[0], arguments);
    check_one_element(node, "its body's first output, the condition", next[0], boolean);
    next.erase(next.begin());
    const Types rows(next.end() - node.stacked, next.end());
    next.resize(carried.size());
    with_symbols(next);
    if (!std::ranges::equal(next, carried, have_same_elements)) {
      fail_in(node, "got ({}) from its body, expected the carried values to stay ({})", joined(next),
              joined(carried));
    }
    for (const TensorType& row : rows) {
      const auto trip_count =
          max_trip_count && max_trip_count->contents ? max_trip_count->contents->dim_at(0) : std::nullopt;
      if (!trip_count) {
        fail_in(node, "got stacked outputs, expected the most turns to be a constant or a size");
      }
      Shape shape = row.shape;
      shape.insert(shape.begin(), max(*trip_count, 0));
      carried.push_back({row.dtype, shape});
    }
    return carried;
  }

  const Graph& graph_;
  std::vector<std::vector<int>> members_;
  NodeTypes types_;
  std::vector<int> stack_;
};

/// The part of a long listing that leads up to the culprit.
std::string excerpt(const std::string& text, const std::string& culprit) {
  constexpr size_t reach = 4000;
  const size_t middle = std::min(text.find(culprit), text.size());
  const size_t first = middle > reach ? text.find('\n', middle - reach) : 0;
  const size_t end = text.find('\n', middle + reach);
  return (first > 0 ? "..." : "") + text.substr(first, end - first) +
         (end != std::string::npos ? "\n...\n" : "");
}

}  // namespace

std::string detail::analysis_note(const Graph& graph, const NodeTypes& types,
                                  const std::vector<int>& culprits, const std::filesystem::path& folder) {
  const std::string text = to_ir(list_graph(graph, types, culprits), SourceMode::full);
  if (folder.empty()) {
    return "Set save_graphs_path to get the following as analyze_fail.ir. The last arrow is the "
           "culprit.\n\n" +
           excerpt(text, arrow_line(static_cast<int>(culprits.size()) - 1));
  }
  try {
    write_files(folder, {{"analyze_fail.ir", text}});
    return formatted("{} shows how far inference got.", (folder / "analyze_fail.ir").string());
  } catch (const Error& error) {
    return error.what();
  }
}

Types node_out_shape(const Node& node, const std::vector<std::optional<TensorType>>& parents) {
  if (node.kind != Kind::op) fail_in(node, "node_out_shape takes an operator's node; infer_shapes takes any");
  Types types;
  Inquiry inquiry;
  for (const Tensor& result : formula_of(node, parents, inquiry).results) types.push_back(type_of(result));
  return types;
}

NodeTypes infer_shapes(const Graph& graph, const std::filesystem::path& save_graphs_path) {
  check_ids(graph);
  Inference inference(graph);
  try {
    inference.run();
  } catch (const Error& error) {
    if (inference.stack().empty()) throw;
    std::vector<Location> lines;
    for (const int id : inference.stack()) {
      lines.insert(lines.begin(), graph.nodes[id].trace.begin(), graph.nodes[id].trace.end());
    }
    // It may lie inside the operator's own function.
    if (lines.empty() || to_string(error.location()) != to_string(lines[0])) {
      lines.insert(lines.begin(), error.location());
    }
    fail_at(error.location(), "{}\n\n{}\n{}", error.message(), traceback(lines),
            analysis_note(graph, inference.types(), inference.stack(), save_graphs_path));
  }
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    if (inference.types()[id].empty()) check_parent_count(graph, graph.nodes[id]);
  }
  return inference.types();
}

ShapeVerdict check_shapes(const Graph& graph) {
  try {
    infer_shapes(graph);
    return {};
  } catch (const Error& error) {
    return {error};
  }
}

}  // namespace opsmith
