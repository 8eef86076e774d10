// Sequences and optionals exist only here: by the time that there is a graph, each tensor is a value of its
// own.

#include <algorithm>
#include <cmath>

#include "opsmith/importer/translate/translator.h"

namespace opsmith::detail {
namespace {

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
  const Values sequence = node.sequence_input(0);
  return {sequence[position_in(node, 1, sequence, 0)]};
}

Items split(const NodeInHand& node) {
  TypedBuilder& builder = node.builder;
  const int64_t axis = node.attribute<int64_t>("axis").value_or(0);
  const Value given = node.optional_input(1);
  Value sizes = given;
  if (given.is_absent() || builder.type(given).shape.empty()) {
    const std::string reason = "got a number of pieces that is known only at run time, expected a constant";
    const int64_t length =
        builder.decided(builder.type(node.input(0)).shape[{axis, Location::unknown()}], reason);
    const auto each =
        static_cast<int64_t>(given.is_absent() ? 1 : convert(builder.decided(given, reason).get(0), i64));
    if (each < 1) fail("`split`: got {}, expected at least 1", each);
    if (length == 0) return {Item(Values())};
    if (length / each > 1024) fail("got {} pieces, expected at most 1024", length / each);
    std::vector<int64_t> list(length / each, each);
    if (length % each != 0) list.push_back(length % each);
    sizes = builder.integers(list);
  }
  Values pieces = builder.call("ai.onnx::Split", {node.input(0), sizes}, {{"axis", axis}, {"num_outputs", 1}},
                               node.opset);
  if (given.is_absent() && !node.attribute<bool>("keepdims").value_or(true)) {
    for (Value& piece : pieces) piece = builder.standard("Squeeze", {piece, builder.integers({axis})});
  }
  return {Item(pieces)};
}

Items concat(const NodeInHand& node) {
  const int64_t axis = node.attribute<int64_t>("axis").value_or(0);
  Values pieces = node.sequence_input(0);
  if (node.attribute<bool>("new_axis").value_or(false)) {
    for (Value& piece : pieces) {
      piece = node.builder.standard("Unsqueeze", {piece, node.builder.integers({axis})});
    }
  }
  return {node.builder.standard("Concat", pieces, {{"axis", axis}})};
}

Items map(const NodeInHand& node) {
  const size_t length = node.sequence_input(0).size();
  std::vector<Values> results(node.output_count);
  for (size_t i = 0; i < length; ++i) {
    Items arguments = node.inputs;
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
Items length(const NodeInHand& node) { return {node.builder.scalar(node.sequence_input(0).size())}; }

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
