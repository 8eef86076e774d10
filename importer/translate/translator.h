#pragma once

#include "opsmith/importer/file/onnx_file.h"
#include "opsmith/importer/translate/joined_sequences.h"

namespace opsmith::detail {

/// What an ONNX name stands for: a tensor, a sequence of them, or by default nothing.
struct Item {
  Item(Value value = {}) : value(value) {}
  explicit Item(Values sequence) : sequence(std::move(sequence)) {}
  explicit Item(const JoinedSequence& joined) : joined(joined) {}

  bool is_sequence() const { return sequence || joined; }
  bool is_absent() const { return value.is_absent() && !is_sequence(); }
  /// Throws for a sequence.
  Value tensor() const;
  /// A sequence's tensors. Throws for anything else.
  Values list(TypedBuilder& builder) const;

  Value value;
  std::optional<Values> sequence;
  std::optional<JoinedSequence> joined;
  bool is_text = false;  // See strings.h.
};
using Items = std::vector<Item>;

struct NodeInHand;

/// The names of one graph, or of one call of a function.
struct Frame {
  const Frame* outer = nullptr;
  const proto::Opsets* opsets = nullptr;
  const proto::Attributes* arguments = nullptr;  // Of the function that it is in.
  std::string prefix = {};                       // For the names of its nodes.
  const NodeInHand* call = nullptr;              // Of that function.
  std::map<proto::Text, Item> items = {};
};

class Translator;

/// A node that is being translated, with its references to a function's attributes resolved.
struct NodeInHand {
  Translator& translator;
  TypedBuilder& builder;
  const Frame& frame;
  proto::Text op;
  int opset;
  Items inputs;
  size_t output_count;
  proto::Attributes attributes;

  /// Absent if it is not given.
  Value optional_input(size_t position) const {
    return position < inputs.size() ? inputs[position].tensor() : Value();
  }
  Value input(size_t position) const;
  Values sequence_input(size_t position) const;
  template <class T>
  std::optional<T> attribute(const char* name) const {
    const auto found = attributes.find(name);
    const std::optional<Attribute> plain = found != attributes.end() ? found->second.plain : std::nullopt;
    return plain ? std::optional(blaming(Location::unknown(), name, [&] { return plain->as<T>(); }))
                 : std::nullopt;
  }
  /// An attribute's elements, whether it is a tensor or a list.
  std::optional<Array> array(const std::string& name) const;
  bool has_strings(const std::string& name) const;
  /// Those among `names` that it has, to pass on.
  Attributes plain_attributes(const std::vector<std::string>& names) const;
  /// Translates the graph in one of its attributes.
  Items run(const char* graph, const Items& arguments) const;
};

/// For the operators that are no single formula.
using Expansion = Items (*)(const NodeInHand& node);
using Expansions = std::map<proto::Text, Expansion>;

Expansions branch_expansions();
Expansions loop_expansions();
Expansions sequence_expansions();
Expansions tree_expansions();
Expansions machine_learning_expansions();
/// Without axes, it drops those whose size is 1.
Items squeeze_of_ones(const NodeInHand& node);

/// Of rank 0, unless it is absent.
Value one_element(TypedBuilder& builder, Value value, DType dtype, const char* what);
std::string post_transform_of(const NodeInHand& node);
/// A classifier's strings, or else the attribute `integers`.
Value labels_of(const NodeInHand& node, const std::string& integers);

inline Items items_of(const Values& values) { return {values.begin(), values.end()}; }
Values tensors_of(std::span<const Item> items);

/// Its own, or else that of its first output.
std::string name_for(const proto::Node& node);
int opset_of(const proto::Node& node, const proto::Opsets& opsets);
/// The operator that is registered in the node's own domain, or else the user's that names none.
std::optional<std::string> operator_for(const proto::Node& node, int opset);
/// Whether it needs no function of the model's.
bool is_supported(const proto::Node& node, const proto::Opsets& opsets);
const proto::Function* function_for(const proto::Node& node, const proto::Model& model);

/// The results of a node that replaces others. Throws unless they have the types of those others' outputs.
Items fitted(TypedBuilder& builder, const proto::Node& node, Items results, const Items& originals);

class Translator {
 public:
  Translator(const OnnxFile& file, TypedBuilder& builder) : file_(file), builder_(builder) {}

  /// Whether a loop may join the sequences that it carries, and whether one has.
  bool may_join_sequences = true;
  bool has_joined_sequences = false;
  /// By branch, what the shapes of some inputs have to be once it is taken.
  std::map<const proto::Graph*, std::map<proto::Text, Shape>> shapes_on_entry;

  const OnnxFile& file() const { return file_; }
  /// Throws one error that lists every operator that is neither known nor registered.
  void refuse_unsupported_operators() const;
  /// `frame` has the graph's inputs.
  Items translate(const proto::Graph& graph, Frame frame);

 private:
  /// For a node of the main graph. If that fails, the graph ends with the node instead of what it became.
  Items translate_or_mark(const proto::Node& node, const Frame& frame);
  Items translate_node(const proto::Node& node, const Frame& frame);
  Items call_function(const proto::Function& function, const NodeInHand& call);
  Items call_operator(const std::string& name, const NodeInHand& node);
  Value stream_for(const NodeInHand& node);

  const OnnxFile& file_;
  TypedBuilder& builder_;
  int depth_ = 0;
};

}  // namespace opsmith::detail
