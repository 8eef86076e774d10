// Loop and Scan. Each becomes a real loop where its types allow, and the sizes of what it carries may change.
// Otherwise its trip count has to be decided, and it is unrolled.

#include <algorithm>

#include "opsmith/importer/translate/translator.h"

namespace opsmith::detail {
namespace {

using Resizing = TypedBuilder::Resizing;

constexpr int64_t most_unrolled_iterations = 4096;
constexpr int64_t few_iterations = 16;  // So few are better unrolled than run with sizes that change.

bool is_true(const std::optional<Array>& condition) { return condition && condition->get(0) != 0; }

/// Gives the condition, the carried values and the rows.
Items iteration_of_loop(const NodeInHand& node, Value iteration, Items carried) {
  const size_t count = carried.size();
  carried.insert(carried.begin(), {iteration, node.builder.scalar(1, boolean)});
  Items outputs = node.run("body", carried);
  if (outputs.size() <= count) {
    fail("`body`: got {} outputs, expected the condition and {} more at least", outputs.size(), count);
  }
  outputs[0] = one_element(node.builder, tensors_of({outputs.data(), 1})[0], boolean, "its body's condition");
  return outputs;
}

/// The tensors that stand for what a loop carries, one after another.
Values flattened(std::span<const Item> items) {
  Values values;
  for (const Item& item : items) {
    values.push_back(item.joined ? item.joined->elements : tensors_of({&item, 1})[0]);
    if (item.joined && !item.joined->ends.is_absent()) values.push_back(item.joined->ends);
  }
  return values;
}

/// The inverse, for items of the kinds that `models` have. Any further values are plain tensors.
Items unflattened(Items models, std::span<const Value> values) {
  auto next = values.begin();
  for (Item& item : models) {
    (item.joined ? item.joined->elements : item.value) = *next++;
    if (item.joined && !item.joined->ends.is_absent()) item.joined->ends = *next++;
  }
  models.insert(models.end(), next, values.end());
  return models;
}

/// Joins each sequence that is carried, in the way that suits what a first iteration makes of it.
Items with_sequences_joined(const NodeInHand& node, Items carried) {
  TypedBuilder& builder = node.builder;
  std::vector<size_t> others;
  Values tensors;
  for (size_t i = 0; i < carried.size(); ++i) {
    if (carried[i].is_sequence()) continue;
    others.push_back(i);
    tensors.push_back(carried[i].tensor());
  }
  if (others.size() == carried.size() || !node.translator.may_join_sequences) return carried;
  node.translator.has_joined_sequences = true;
  std::map<size_t, SequenceLayout> layouts;
  const auto first_iteration = [&](const Values& arguments) {
    Items own = carried;
    for (size_t i = 0; i < others.size(); ++i) own[others[i]] = arguments[i + 1];
    const Items outputs = iteration_of_loop(node, arguments[0], own);
    Values next = {outputs[0].value};
    for (const size_t i : others) next.push_back(outputs[i + 1].tensor());
    const auto may_change = [&](const Dim& size) {
      return builder.is_sized_within({size}, builder.current_subgraph());
    };
    for (size_t i = 0; i < carried.size(); ++i) {
      if (!carried[i].sequence) continue;
      std::vector<TensorType> types;
      for (const Value& element : outputs[i + 1].list(builder)) types.push_back(builder.type(element));
      layouts.insert_or_assign(i, SequenceLayout::for_elements(types, may_change));
    }
    return next;
  };
  builder.rehearse([&] { builder.loop_body(tensors, first_iteration, Resizing::allowed); });
  for (const auto& [i, layout] : layouts) carried[i] = Item(layout.joined(builder, carried[i].list(builder)));
  return carried;
}

Values real_loop(const NodeInHand& node, Value max_trip_count, Value condition, const Items& items,
                 Resizing resizing) {
  TypedBuilder& builder = node.builder;
  const Values carried = flattened(items);
  const auto iteration = [&](const Values& arguments) {
    const Items outputs = iteration_of_loop(
        node, arguments[0], unflattened(items, std::span(arguments).subspan(1, carried.size())));
    const auto layout_of = [](const Item& item) {
      return item.joined
                 ? std::tuple(item.joined->axis, item.joined->is_stacked, item.joined->ends.is_absent())
                 : std::tuple(-1, false, false);
    };
    if (!std::ranges::equal(items, std::span(outputs).subspan(1, items.size()), {}, layout_of, layout_of)) {
      fail(
          "got a loop that replaces a sequence, expected it only to append, or to take a constant number of "
          "turns");
    }
    return flattened(outputs);
  };
  const int body = builder.loop_body(carried, iteration, resizing);
  const Values outputs = builder.graph().subgraphs[body].outputs;
  const bool may_stop = !is_true(builder.known(outputs[0]));
  if (max_trip_count.is_absent() && !may_stop) {
    fail("got no most turns and a condition that stays true, expected a loop that ends");
  }
  if (outputs.size() == carried.size() + 1) return builder.loop(max_trip_count, condition, carried, body);

  // Rows need their room before the first iteration, so a loop that may stop early first runs to count its
  // iterations.
  Value trip_count = max_trip_count;
  if (may_stop) {
    Values counted = carried;
    counted.push_back(builder.scalar(0));
    const int counting_body = builder.loop_body(
        counted,
        [&](const Values& arguments) {
          Values next = iteration(arguments);
          next.resize(carried.size() + 1);
          next.push_back(builder.standard("Add", {arguments[0], builder.scalar(1)}));
          return next;
        },
        resizing);
    trip_count = builder.loop(max_trip_count, condition, counted, counting_body).back();
  } else if (!condition.is_absent()) {
    trip_count = builder.standard("Where", {condition, max_trip_count, builder.scalar(0)});
  }
  return builder.loop(builder.step("AsSizes", {trip_count})[0], {}, carried, body);
}

Items unrolled_loop(const NodeInHand& node, Value max_trip_count, Value condition, Items carried,
                    const std::string& reason) {
  TypedBuilder& builder = node.builder;
  const Number trip_count =
      max_trip_count.is_absent() ? highest(i64) : builder.decided(max_trip_count, reason).get(0);
  const size_t count = carried.size();
  std::vector<Values> rows(std::max(node.output_count, count) - count);
  for (int64_t iteration = 0;
       iteration < trip_count && (condition.is_absent() || is_true(builder.decided(condition, reason)));
       ++iteration) {
    if (iteration == most_unrolled_iterations) {
      fail("{}\nSuch a loop is written out, for at most {} turns", reason, iteration);
    }
    Items outputs;
    builder.in_iteration(builder.scalar(iteration),
                         [&] { outputs = iteration_of_loop(node, builder.iterations().back(), carried); });
    condition = outputs[0].tensor();
    std::copy_n(outputs.begin() + 1, count, carried.begin());
    const Values own = tensors_of(std::span(outputs).subspan(count + 1));
    for (size_t i = 0; i < std::min(rows.size(), own.size()); ++i) {
      rows[i].push_back(builder.standard("Unsqueeze", {own[i], builder.integers({0})}));
    }
  }
  for (const Values& stack : rows) carried.emplace_back(builder.standard("Concat", stack, {{"axis", 0}}));
  return carried;
}

Items loop_node(const NodeInHand& node) {
  TypedBuilder& builder = node.builder;
  const Value max_trip_count = one_element(builder, node.optional_input(0), i64, "the most turns");
  const Value condition = one_element(builder, node.optional_input(1), boolean, "the condition");
  const Items carried(node.inputs.begin() + std::min<ptrdiff_t>(std::ssize(node.inputs), 2),
                      node.inputs.end());
  Items outputs;
  const auto as_a_loop = [&](Resizing resizing) {
    return builder.try_to([&] {
      const Items items = resizing == Resizing::allowed ? with_sequences_joined(node, carried) : carried;
      outputs = unflattened(items, real_loop(node, max_trip_count, condition, items, resizing));
    });
  };
  if (!as_a_loop(Resizing::refused)) return outputs;
  const auto unrolled = [&](const std::string& reason) {
    return builder.try_to([&] { outputs = unrolled_loop(node, max_trip_count, condition, carried, reason); });
  };
  const std::optional<Array> count =
      max_trip_count.is_absent() ? std::nullopt : builder.known(max_trip_count);
  try {
    if (count && count->get(0) <= few_iterations && !unrolled("")) return outputs;
  } catch (const Undecided&) {  // NOLINT(bugprone-empty-catch): a real loop needs no input to be fixed.
  }
  const std::optional<Error> error = as_a_loop(Resizing::allowed);
  // Sizes that only look as if they change would keep a loop from stacking its rows.
  if (const std::optional<Error> last = error ? unrolled(error->what()) : std::nullopt;
      last && as_a_loop(Resizing::checked)) {
    throw Error(*last);
  }
  return outputs;
}

/// `inputs` are the states, and then the last `scanned` that are read a row at a time.
Values scan(const NodeInHand& node, const Values& inputs, size_t scanned) {
  TypedBuilder& builder = node.builder;
  const auto entry = [&](const char* list, size_t i) {
    const auto values = node.attribute<std::vector<int64_t>>(list).value_or(std::vector<int64_t>());
    return i < values.size() ? values[i] : 0;
  };
  const size_t count = inputs.size() - scanned;
  const Value trip_count = builder.size_along(inputs[count], entry("scan_input_axes", 0));
  Values outputs = builder.repeat(
      trip_count, {inputs.begin(), inputs.end() - static_cast<ptrdiff_t>(scanned)}, [&](const Values& state) {
        Items arguments(state.begin() + 1, state.end());
        for (size_t i = 0; i < scanned; ++i) {
          const Attributes along = {
              {"axis", entry("scan_input_axes", i)},
              {"reversed", entry(node.opset < 9 ? "directions" : "scan_input_directions", i)}};
          arguments.emplace_back(
              builder.step("ScanRow", {inputs[count + i], state[0], trip_count}, along)[0]);
        }
        Values results = tensors_of(node.run("body", arguments));
        if (results.size() < count) {
          fail("`body`: got {} outputs, expected {} at least", results.size(), count);
        }
        return results;
      });
  for (size_t i = count; i < outputs.size(); ++i) {
    const Attributes along = {{"axis", entry("scan_output_axes", i - count)},
                              {"reversed", entry("scan_output_directions", i - count)}};
    outputs[i] = builder.step("ScanResult", {outputs[i]}, along)[0];
  }
  return outputs;
}

Items scan_node(const NodeInHand& node) {
  const bool has_batches = node.opset < 9;
  if (has_batches && (node.inputs.empty() || !node.inputs[0].is_absent())) {
    fail("got the unsupported input `sequence_lens`, expected none");
  }
  const Values inputs = tensors_of(std::span(node.inputs).subspan(has_batches ? 1 : 0));
  const size_t scanned = node.attribute<size_t>("num_scan_inputs").value_or(0);
  if (scanned < 1 || scanned > inputs.size()) {
    fail("num_scan_inputs: got {}, expected 1 to {}", scanned, inputs.size());
  }
  if (!has_batches) return items_of(scan(node, inputs, scanned));
  const Value batches = node.builder.size_along(inputs[0], 0);
  return items_of(node.builder.repeat(batches, {}, [&](const Values& iteration) {
    Values rows = inputs;
    for (Value& row : rows) {
      row = node.builder.step("ScanRow", {row, iteration[0], batches}, {{"axis", 0}, {"reversed", false}})[0];
    }
    return scan(node, rows, scanned);
  }));
}

}  // namespace

Expansions loop_expansions() { return {{"Loop", loop_node}, {"Scan", scan_node}}; }

}  // namespace opsmith::detail
