// Sequences and optionals exist only here: by the time that there is a graph, each tensor is a value of its
// own, or they are joined into one: see joined_sequences.h.

#include <algorithm>
#include <cmath>

#include "opsmith/base/algebra.h"
#include "opsmith/dsl/shape_util.h"
#include "opsmith/importer/translate/translator.h"

namespace opsmith::detail {
namespace {

constexpr const char* sizes_miss_the_axis =
    "`split`: got sizes that do not add up to the axis, expected ones that do";

Item first_input(const NodeInHand& node) { return node.inputs.empty() ? Item() : node.inputs[0]; }

/// The position in an input, from the front. `slack` is 1 where it may be the end.
ptrdiff_t position_in(const NodeInHand& node, size_t input, const Values& sequence, int slack) {
  const ptrdiff_t length = std::ssize(sequence);
  const Value given = node.optional_input(input);
  const Number position =
      given.is_absent()
          ? length + slack - 1
          : node.builder
                .decided(given,
                         "got a position in a sequence that is known only at run time, expected a constant")
                .get(0, Location::unknown());
  if (std::isnan(position) || position < -length || position >= length + slack || length + slack == 0) {
    fail("got the position {:.0f}, expected one in a sequence of {}", position, length);
  }
  return static_cast<ptrdiff_t>(position < 0 ? position + length : position);
}

Items insert(const NodeInHand& node) {
  if (const std::optional<JoinedSequence> joined = first_input(node).joined;
      joined && node.optional_input(2).is_absent()) {
    return {Item(joined->appended(node.builder, node.input(1)))};
  }
  Values sequence = node.sequence_input(0);
  sequence.insert(sequence.begin() + position_in(node, 2, sequence, 1), node.input(1));
  return {Item(sequence)};
}

Items erase(const NodeInHand& node) {
  Values sequence = node.sequence_input(0);
  sequence.erase(sequence.begin() + position_in(node, 1, sequence, 0));
  return {Item(sequence)};
}

Items at(const NodeInHand& node) {
  TypedBuilder& builder = node.builder;
  if (const std::optional<JoinedSequence> joined = first_input(node).joined) {
    return {joined->at(builder, node.input(1))};
  }
  const Values sequence = node.sequence_input(0);
  if (builder.known(node.input(1)) || builder.iterations().empty()) {
    return {sequence[position_in(node, 1, sequence, 0)]};
  }
  std::vector<TensorType> types;
  for (const Value& element : sequence) types.push_back(builder.type(element));
  const SequenceLayout layout = SequenceLayout::for_elements(types, [](const Dim&) { return false; });
  return {layout.joined(builder, sequence).at(builder, node.input(1))};
}

/// Where each piece ends, given their sizes or one size for all.
Value ends_of_pieces(TypedBuilder& builder, Value x, int axis, Value given) {
  const Value sizes = builder.standard("CastLike", {given, builder.scalar(0)});
  const Value length = builder.size_along(x, axis);
  if (builder.type(sizes).shape.empty()) {
    const Value each =
        builder.step("Checked", {sizes, builder.standard("Greater", {sizes, builder.scalar(0)})},
                     {{"failure", "`split`: got a size below 1, expected at least 1"}})[0];
    const Value step = builder.known(sizes) && builder.decided(sizes, "").get(0) > 0 ? sizes : each;
    return builder.standard(
        "Min", {builder.standard("Range", {step, builder.standard("Add", {length, step}), step}), length});
  }
  const Value fits =
      builder.standard("And", {builder.standard("Equal", {builder.standard("ReduceSum", {sizes}), length}),
                               builder.standard("GreaterOrEqual", {sizes, builder.scalar(0)})});
  return builder.step("Checked", {builder.standard("CumSum", {sizes, builder.scalar(0)}), fits},
                      {{"failure", sizes_miss_the_axis}})[0];
}

/// As PyTorch writes the sizes of a split into rows.
bool is_all_ones(const TypedBuilder& builder, const Node& node) {
  const std::optional<Array> value = node.op.ends_with("::ConstantOfShape") && node.parents.size() == 2
                                         ? builder.known(node.parents[1])
                                         : std::nullopt;
  return value && value->get(0) == 1;
}

/// A few pieces are values of their own.
Items split(const NodeInHand& node) {
  constexpr int64_t most_listed = 64;
  TypedBuilder& builder = node.builder;
  const Value x = node.input(0);
  const int axis =
      shape_util::axis_check(builder.type(x).shape.rank(), node.attribute<int64_t>("axis").value_or(0));
  const Value given = node.optional_input(1);
  if (!given.is_absent() && builder.type(given).shape.rank() == 1 &&
      proves_at_most(builder.type(given).shape[0], most_listed)) {
    return {
        Item(builder.call("ai.onnx::Split", {x, given}, {{"axis", axis}, {"num_outputs", 1}}, node.opset))};
  }
  JoinedSequence joined{x, axis, given.is_absent() && !node.attribute<bool>("keepdims").value_or(true)};
  if (!given.is_absent() && is_all_ones(builder, builder.graph().nodes[given.node])) {
    const Value fits =
        builder.standard("Equal", {builder.standard("Size", {given}), builder.size_along(x, axis)});
    joined.elements = builder.step("Checked", {x, fits}, {{"failure", sizes_miss_the_axis}})[0];
  } else if (!given.is_absent()) {
    joined.ends = ends_of_pieces(builder, x, axis, given);
  }
  const std::optional<Array> count = builder.known(joined.length(builder));
  return {count && count->get(0) <= most_listed ? Item(joined.as_list(builder)) : Item(joined)};
}

Items concat(const NodeInHand& node) {
  const int64_t axis = node.attribute<int64_t>("axis").value_or(0);
  const bool is_new_axis = node.attribute<bool>("new_axis").value_or(false);
  if (const std::optional<JoinedSequence> joined = first_input(node).joined) {
    return {joined->concatenated(node.builder, axis, is_new_axis)};
  }
  Values pieces = node.sequence_input(0);
  if (is_new_axis) {
    for (Value& piece : pieces) {
      piece = node.builder.standard("Unsqueeze", {piece, node.builder.integers({axis})});
    }
  }
  return {node.builder.standard("Concat", pieces, {{"axis", axis}})};
}

Items map(const NodeInHand& node) {
  const size_t length = node.sequence_input(0).size();
  Items inputs = node.inputs;
  for (Item& input : inputs) {
    if (input.joined) input = Item(input.list(node.builder));
  }
  std::vector<Values> results(node.output_count);
  for (size_t i = 0; i < length; ++i) {
    Items arguments = inputs;
    for (Item& argument : arguments) {
      const std::optional<Values> sequence = argument.sequence;
      if (sequence && sequence->size() != length) {
        fail("got sequences of {} and {}, expected one length", length, sequence->size());
      }
      if (sequence) argument = (*sequence)[i];
    }
    Values outputs;
    node.builder.in_iteration(node.builder.scalar(i),
                              [&] { outputs = tensors_of(node.run("body", arguments)); });
    if (outputs.size() < results.size()) {
      fail("`body`: got {} outputs, expected {}", outputs.size(), results.size());
    }
    for (size_t output = 0; output < results.size(); ++output) results[output].push_back(outputs[output]);
  }
  Items items;
  for (const Values& result : results) items.emplace_back(result);
  return items;
}

Items pass_on(const NodeInHand& node) { return {first_input(node)}; }
Items has_element(const NodeInHand& node) {
  return {node.builder.scalar(first_input(node).is_absent() ? 0 : 1, boolean)};
}
Items construct(const NodeInHand& node) { return {Item(tensors_of(node.inputs))}; }
Items length(const NodeInHand& node) {
  const std::optional<JoinedSequence> joined = first_input(node).joined;
  return {joined ? joined->length(node.builder) : node.builder.scalar(node.sequence_input(0).size())};
}

}  // namespace

Expansions sequence_expansions() {
  return {{"Identity", pass_on},
          {"Optional", pass_on},
          {"OptionalGetElement", pass_on},
          {"OptionalHasElement", has_element},
          {"SequenceEmpty", construct},
          {"SequenceConstruct", construct},
          {"SequenceLength", length},
          {"SequenceInsert", insert},
          {"SequenceErase", erase},
          {"SequenceAt", at},
          {"SplitToSequence", split},
          {"ConcatFromSequence", concat},
          {"SequenceMap", map}};
}

}  // namespace opsmith::detail
