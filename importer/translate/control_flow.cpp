// If, Loop and Scan. Each becomes real control flow where its types allow. Otherwise its condition or its
// trip count has to be decided, and it is unrolled.

#include <algorithm>

#include "opsmith/importer/translate/translator.h"

namespace opsmith::detail {
namespace {

constexpr int64_t most_unrolled_iterations = 4096;

Value one_element(TypedBuilder& builder, Value value, DType dtype, const char* what) {
  if (value.is_absent()) return value;
  const TensorType type = builder.type(value);
  if (type.dtype != dtype) fail("{}: got {}, expected one {}", what, type, dtype);
  return type.shape.empty() ? value : builder.standard("Reshape", {value, builder.integers({})});
}

bool is_true(const std::optional<Array>& condition) { return condition && condition->get(0) != 0; }

Values branches(const NodeInHand& node, Value condition, const std::function<Values(Values)>& finish) {
  const auto branch = [&](const char* name) {
    return node.builder.subgraph(name, {},
                                 [&](const Values&) { return finish(tensors_of(node.run(name, {}))); });
  };
  const int first = branch("then_branch");
  return node.builder.if_else(condition, first, branch("else_branch"));
}

/// The branches run twice: as far as it takes to know the outputs' shapes, and then to fill those.
Values branches_of_different_sizes(const NodeInHand& node, Value condition) {
  TypedBuilder& builder = node.builder;
  Values shapes = branches(node, condition, [&](Values outputs) {
    for (Value& output : outputs) output = builder.standard("Shape", {output});
    return outputs;
  });
  // A size that both branches agree on stays as it is.
  const std::vector<int> both = builder.graph().nodes[shapes.at(0).node].subgraphs;
  for (size_t i = 0; i < shapes.size(); ++i) {
    std::vector<Shape> given;
    for (const int branch : both) {
      const Value shape = builder.graph().subgraphs[branch].outputs[i];
      given.push_back(builder.type(builder.graph().nodes[shape.node].parents[0]).shape);
    }
    std::vector<int64_t> shared(given[0].size());
    for (size_t axis = 0; axis < shared.size(); ++axis) {
      shared[axis] = given[0][axis] == given[1][axis] ? given[0][axis].constant().value_or(-1) : -1;
    }
    const Value known = builder.integers(shared);
    shapes[i] = builder.step("AsSizes",
                             {builder.standard("Where", {builder.standard("Less", {known, builder.scalar(0)}),
                                                         shapes[i], known})})[0];
  }
  return branches(node, condition, [&](Values outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = builder.standard("Reshape", {outputs[i], shapes[i]}, {{"allowzero", true}});
    }
    return outputs;
  });
}

Items if_node(const NodeInHand& node) {
  TypedBuilder& builder = node.builder;
  const Value condition = one_element(builder, node.input(0), boolean, "the condition");
  std::optional<Error> error;
  if (!builder.known(condition)) {
    Values outputs;
    bool are_both_sound = false;
    int finished = 0;
    error = builder.try_to([&] {
      outputs = branches(node, condition, [&](Values results) {
        are_both_sound = ++finished == 2 && !results.empty();
        return results;
      });
    });
    if (error && are_both_sound &&
        !builder.try_to([&] { outputs = branches_of_different_sizes(node, condition); })) {
      error.reset();
    }
    if (!error) return items_of(outputs);
  }
  return node.run(
      is_true(builder.decided(condition, error ? error->what() : "")) ? "then_branch" : "else_branch", {});
}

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

Values real_loop(const NodeInHand& node, Value max_trip_count, Value condition, const Values& carried,
                 bool checks_sizes) {
  TypedBuilder& builder = node.builder;
  const auto iteration = [&](const Values& arguments) {
    return tensors_of(iteration_of_loop(
        node, arguments[0], items_of({arguments.begin() + 1, arguments.begin() + 1 + std::ssize(carried)})));
  };
  const int body = builder.loop_body(carried, iteration, checks_sizes);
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
    const int counting_body = builder.loop_body(counted, [&](const Values& arguments) {
      Values next = iteration(arguments);
      next.resize(carried.size() + 1);
      next.push_back(builder.standard("Add", {arguments[0], builder.scalar(1)}));
      return next;
    });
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
  Values outputs;
  const std::optional<Error> error = builder.try_to([&] {
    if (std::ranges::any_of(carried, [](const Item& item) { return item.sequence.has_value(); })) {
      fail("got a loop that carries a sequence, expected its number of turns to be a constant");
    }
    outputs = real_loop(node, max_trip_count, condition, tensors_of(carried), /*checks_sizes=*/false);
  });
  if (!error) return items_of(outputs);
  Items unrolled;
  const std::optional<Error> second = builder.try_to(
      [&] { unrolled = unrolled_loop(node, max_trip_count, condition, carried, error->what()); });
  if (!second) return unrolled;
  // Data decides its iterations. It is still sound if the sizes that it carries only look as if they change.
  if (builder.try_to([&] {
        outputs = real_loop(node, max_trip_count, condition, tensors_of(carried), /*checks_sizes=*/true);
      })) {
    throw Error(*second);
  }
  return items_of(outputs);
}

Value length_of(TypedBuilder& builder, Value x, int64_t axis) {
  return builder.standard("Gather", {builder.standard("Shape", {x}), builder.scalar(axis)});
}

/// `inputs` are the states, and then the last `scanned` that are read a row at a time.
Values scan(const NodeInHand& node, const Values& inputs, size_t scanned) {
  TypedBuilder& builder = node.builder;
  const auto entry = [&](const char* list, size_t i) {
    const auto values = node.attribute<std::vector<int64_t>>(list).value_or(std::vector<int64_t>());
    return i < values.size() ? values[i] : 0;
  };
  const size_t count = inputs.size() - scanned;
  const Value trip_count = length_of(builder, inputs[count], entry("scan_input_axes", 0));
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
  const Value batches = length_of(node.builder, inputs[0], 0);
  return items_of(node.builder.repeat(batches, {}, [&](const Values& iteration) {
    Values rows = inputs;
    for (Value& row : rows) {
      row = node.builder.step("ScanRow", {row, iteration[0], batches}, {{"axis", 0}, {"reversed", false}})[0];
    }
    return scan(node, rows, scanned);
  }));
}

}  // namespace

Expansions control_flow_expansions() { return {{"If", if_node}, {"Loop", loop_node}, {"Scan", scan_node}}; }

}  // namespace opsmith::detail
