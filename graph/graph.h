#pragma once

// A graph is plain data. `GraphBuilder` is the easy way to make one, and `check_shapes` says if one is sound.

#include "opsmith/base/array.h"
#include "opsmith/base/metadata.h"
#include "opsmith/base/target.h"
#include "opsmith/dsl/attribute.h"
#include "opsmith/dsl/tensor_desc.h"

namespace opsmith {

namespace detail {
struct Contents;
}

/// One output of a node. The default stands for an optional input that is left out.
struct Value {
  int node = -1;
  int output = 0;

  bool is_absent() const { return node == -1; }
  /// Another output of the same node.
  Value operator[](int other) const { return {node, other}; }
  auto operator<=>(const Value&) const = default;
};
using Values = std::vector<Value>;

struct TensorType {
  DType dtype = f32;
  Shape shape = {};  // The logical one.
  Layout layout = {};
  /// What inference knows of a small tensor's elements. It is never declared, and never compared.
  std::shared_ptr<const detail::Contents> contents = {};

  bool operator==(const TensorType& other) const {
    return dtype == other.dtype && shape == other.shape && layout == other.layout;
  }
};

/// "f32[3, n]", with ":NCHW" or ":NCHW:NC1HWC0" after it where it has a format.
std::string to_string(const TensorType& type);

struct Node {
  enum class Kind : uint8_t {
    parameter,  // Of its subgraph. The entry graph's are the model's inputs.
    weight,
    op,       // A registered operator. Its parents are the inputs in order.
    call,     // Runs one subgraph on its parents.
    if_else,  // Runs the first of two subgraphs if its parent, one bool, is true, and otherwise the second.
    /// Its parents are the maximum trip count (one i64), a condition (one bool) and the carried values. The
    /// first two may be absent. Its subgraph takes the iteration's number and the carried values, and returns
    /// whether to go on and their next values. Its outputs are their last values. See also `stacked`.
    loop,
  };

  Kind kind = Kind::op;
  std::string name = {};
  std::string op = {};
  Values parents = {};
  Attributes attributes = {};
  /// One for each output, or none if they are yet to be inferred. An input of the model has to have its own.
  std::vector<TensorType> types = {};
  std::vector<int> subgraphs = {};
  int owner = 0;  // The subgraph that it is in.

  std::optional<Array> value = std::nullopt;  // A weight's.
  std::vector<SizeRange> range = {};          // An input's: one for each axis, or none.
  std::optional<ImplMode> impl_mode = std::nullopt;
  bool may_fuse = true;

  std::string scope = {};
  std::vector<Location> trace = {};  // The line that made it, and then those that led there.
  std::string origin = {};           // For a node that came from a file: where it is in that.

  int opset = INT32_MAX;  // An operator has a version for each opset in which it changed.
  /// A loop's body returns this many more values. Each becomes an output with a row for every iteration that
  /// is allowed, and zeros in those not taken. The maximum trip count then has to be a constant or a size.
  int stacked = 0;
  /// For each value that a loop carries, and each of its axes: a symbol if the body may change that size, or
  /// else
  /// "". The body and the loop's outputs see the symbol in the size's place.
  std::vector<std::vector<std::string>> resized = {};
  /// Starts the symbols of any sizes that it takes from data. Inference makes one up if it is empty.
  std::string size_prefix = {};

  struct Gradient {
    std::vector<int> outputs;  // Those that have a cotangent. These come after the other parents.
    std::vector<int> inputs;   // The positions of the parents whose gradients it gives.
  };
  /// With one of these, an operator's node gives the `vjp` of its formula. With two, the `vjp` of that.
  std::vector<Gradient> gradients = {};
};

/// Its nodes may read the values of the subgraphs around it.
struct Subgraph {
  std::string name;
  std::vector<int> parameters = {};
  Values outputs = {};
  int parent = -1;  // The subgraph around it, which comes earlier.
};

struct Graph {
  /// Those of all subgraphs. Each comes after its parents, and after the nodes of any subgraph that it runs.
  std::vector<Node> nodes;
  std::vector<Subgraph> subgraphs = {{"main"}};  // The first is the entry graph.
  std::vector<std::string> output_names;
  ModelMetadata metadata = {};
};

/// Evaluates the graph node by node with the interpreter: the slow, plain answer that a session is held to.
/// `inputs` are in order, and `sizes` gives any symbol that their shapes do not.
std::vector<Array> interpret(const Graph& graph, const std::vector<Array>& inputs, const Sizes& sizes = {},
                             Location caller = {});

}  // namespace opsmith
