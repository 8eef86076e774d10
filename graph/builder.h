#pragma once

#include "opsmith/graph/graph.h"

namespace opsmith {

struct NodeOptions {
  std::string name = {};               // By default, the operator's with a number. Its scope goes before it.
  std::vector<TensorType> types = {};  // Declared, for the checker to hold it to.
};

/// Records a graph and the line of each node. Operators and shapes are checked later, by `compile` or
/// `infer_shapes`, whose errors point back at those lines. A call returns its node's first output.
class GraphBuilder {
 public:
  struct Function {
    int subgraph;
  };

  /// While one lives, new nodes' names start with `name/`, and their traces include its line.
  class Scope {
   public:
    Scope(GraphBuilder& builder, const std::string& name, Location caller = {});
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    GraphBuilder& builder_;
    std::string outer_;
  };

  explicit GraphBuilder(const std::string& name = "main");
  /// Goes on from a graph that is there already.
  explicit GraphBuilder(Graph graph) : graph_(std::move(graph)) {}

  /// Each -1 in `shape` becomes a symbol, as in `placeholder`.
  Value input(const std::string& name, const Shape& shape, DType dtype = f32, Location caller = {});
  /// The same with a format or ranges.
  Value described_input(const std::string& name, const TensorDesc& desc, Location caller = {});
  /// Copies the elements.
  Value weight(const std::string& name, const Array& elements, Location caller = {});
  /// A weight of rank 0.
  Value constant(Number value, DType dtype = f32, Location caller = {});
  void output(const std::string& name, Value value, Location caller = {});

  /// A registered operator. `Value()` leaves out an optional input.
  Value call(const std::string& op, const Values& inputs, const Attributes& attributes = {},
             const NodeOptions& options = {}, Location caller = {});

  /// A subgraph of the nodes that `body` adds. It takes the types of each call's arguments.
  Function function(const std::string& name, const std::vector<std::string>& parameters,
                    const std::function<Values(const Values& arguments)>& body, Location caller = {});
  Value call(Function function, const Values& arguments, const NodeOptions& options = {},
             Location caller = {});

  /// Only the branch taken runs. Both give the same dtypes and shapes.
  Value if_else(Value condition, const std::function<Values()>& if_true,
                const std::function<Values()>& if_false, const NodeOptions& options = {},
                Location caller = {});

  /// Takes up to `max_turns` iterations while the condition holds; either may be `Value()`. `body` returns
  /// the next condition, or `Value()` to go on, and then the next carried values, whose types stay the same.
  Value loop(Value max_turns, Value condition, const Values& carried,
             const std::function<Values(Value turn, const Values& carried)>& body,
             const NodeOptions& options = {}, Location caller = {});

  const Graph& graph() const { return graph_; }

 private:
  Value add(Node node, const NodeOptions& options, Location caller);

  Graph graph_;
  int current_ = 0;
  std::string scope_;
  std::vector<Location> scope_lines_;                 // Innermost first.
  std::map<std::pair<int, std::string>, int> named_;  // By subgraph and name.
  std::map<std::string, int> counts_;
};

}  // namespace opsmith
