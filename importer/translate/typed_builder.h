#pragma once

#include <set>

#include "opsmith/graph/nodes.h"
#include "opsmith/importer/onnx.h"

namespace opsmith::detail {

/// Thrown where the graph could be built if these inputs were fixed. It is no `Error`, so that it passes
/// every attempt to recover from one.
struct Undecided {
  std::string reason;
  std::set<std::string> values = {};
  std::set<std::string> shapes = {};
  std::map<std::string, ShapeQuestion> questions = {};
};

/// Builds a graph and infers each node's types at once, so that what comes next can depend on them.
class TypedBuilder {
 public:
  /// What new nodes are put down to.
  struct Site {
    std::string name;
    std::string scope = {};
    std::string origin = {};
    bool gives_an_output = false;  // Of the graph that it is in.
  };
  using Body = std::function<Values(const Values& parameters)>;

  /// How a loop's body may change the sizes of what it carries.
  enum class Resizing : uint8_t {
    refused,
    checked,  // They may be written differently, and a run fails if they are not the same.
    allowed,
  };

  explicit TypedBuilder(const ImportOptions& options) : options_(options) {}

  Site site;

  Graph& graph() { return graph_; }
  TensorType type(Value value) const { return type_of(graph_, value); }

  Value input(const std::string& name, const TensorType& type);
  Value weight(const std::string& name, const Array& elements);
  Value integers(const std::vector<int64_t>& values);
  Value scalar(Number value, DType dtype = i64);
  /// The results have the dtypes that the operator gives them. But where those are 16-bit floats and it is a
  /// standard one, the next such operator reads them from before they were rounded: see half_floats.h.
  Values call(const std::string& op, const Values& inputs, const Attributes& attributes, int opset);
  /// The latest version of a standard operator, or one of the importer's steps.
  Value standard(const std::string& op, const Values& inputs, const Attributes& attributes = {});
  Values step(const std::string& op, const Values& inputs, const Attributes& attributes = {});
  Value size_along(Value x, int64_t axis);
  /// Each of the sizes is a constant, or else one of an input's.
  Value with_shape_checked(Value x, const Shape& shape);

  int subgraph(const std::string& name, const std::vector<TensorType>& parameters, const Body& body);
  std::vector<TensorType> output_types(int subgraph) const;
  /// Whether a shape has a size that only exists inside the subgraph.
  bool is_sized_within(const Shape& shape, int subgraph) const;
  int current_subgraph() const { return owner_; }
  Values if_else(Value condition, int if_true, int if_false);
  /// `body` takes the iteration and the carried values, as `Node::Kind::loop` says. It is called again
  /// whenever a further size turns out to change.
  int loop_body(const Values& carried, const Body& body, Resizing resizing = Resizing::checked);
  Values loop(Value max_trip_count, Value condition, const Values& carried, int body);
  /// A loop that takes all its iterations, so `body` returns no condition. `trip_count` is a constant or a
  /// size.
  Values repeat(Value trip_count, const Values& carried, const Body& body);
  /// Those of the loops around the next node.
  const Values& iterations() const { return iterations_; }
  void in_iteration(Value iteration, const std::function<void()>& build);

  /// Runs `attempt`, and takes back what it added if it returns an error or throws one.
  std::optional<Error> try_to(const std::function<void()>& attempt);
  /// Runs `build` only to learn from it.
  void rehearse(const std::function<void()>& build);

  /// Ends the graph with a node that has no types, to show where an import failed.
  void add_failed_node(const std::string& op, const Values& inputs) { add({.op = op, .parents = inputs}); }
  bool has_failed_node() const { return !graph_.nodes.empty() && graph_.nodes.back().types.empty(); }

  std::optional<Array> known(Value value) const;
  // These give a constant, or else throw `Undecided` or an `Error` with `reason`.
  Array decided(Value value, const std::string& reason) const;
  int64_t decided(const Dim& size, const std::string& reason) const;
  /// The same for a bool, but one that only tests sizes needs no constant: see assumptions.h.
  bool holds(Value condition, const std::string& reason);
  /// With the checks of what has been assumed in this subgraph.
  Value with_assumptions_checked(Value output);

 private:
  /// An operator's node, with its types, that is not in the graph yet.
  struct Inferred {
    Node node;
    NodeFormula formula;
  };

  struct Assumption {
    Value holds;
    std::string failure;
  };

  void take_back(size_t node_count, size_t subgraph_count);
  Inferred infer(Node node) const;
  std::string unused_size_prefix(const Node& node) const;
  Values add(Node node);
  Values add_inferred(Inferred inferred);
  Values add_in_f32(const Node& narrow);
  Value converted(Value value, DType dtype);
  [[noreturn]] void ask_for(Values values, std::vector<std::string> symbols, const std::string& reason) const;

  const ImportOptions& options_;
  Graph graph_;
  std::vector<Assumption> unchecked_;
  std::map<int, std::vector<std::vector<std::string>>> resized_;  // By a loop's body, as `Node` has it.
  int owner_ = 0;
  Values iterations_;
  std::set<std::string> names_;
  std::set<std::string> symbols_;  // Those of the inputs, and how those of each node start.
  std::map<std::string, int> repeats_;
  std::map<Value, Value> unrounded_;  // For a 16-bit value, the f32 that it is rounded from.
  /// For each size that depends on data: the node that binds it, and the values that it is worked out from.
  std::map<std::string, std::pair<int, Values>> binders_;
};

}  // namespace opsmith::detail
