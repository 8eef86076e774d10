#pragma once

#include <span>

#include "opsmith/dsl/ir/sampling.h"
#include "opsmith/graph/nodes.h"

namespace opsmith::detail {

using Arrays = std::vector<Array>;

/// Interprets a graph whose types have been inferred.
class GraphInterpreter {
 public:
  /// Checks the inputs, and binds the sizes that they determine.
  GraphInterpreter(const Graph& graph, const Arrays& inputs, const Sizes& sizes, Location caller);

  Arrays run_subgraph(int id, const Arrays& arguments);
  /// From the values so far. An operator gives only the elements that `sampling` picks, if it is set.
  Arrays run_node(const Node& node, const Sampling& sampling = {});
  void set(Value value, const Array& array) { values_.insert_or_assign(value, array); }

 private:
  const Array& array_of(Value value) const { return values_.at(value); }
  Arrays arrays_of(std::span<const Value> values) const;
  Arrays converted(const Arrays& outputs, int subgraph, const Node& node) const;
  Arrays run_loop(const Node& node);

  const Graph& graph_;
  Sizes sizes_;
  Location caller_;
  std::vector<std::vector<int>> members_;
  std::map<Value, Array> values_;
};

}  // namespace opsmith::detail
