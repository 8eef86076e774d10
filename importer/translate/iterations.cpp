// Operators that are a loop round steps which are written in the DSL.

#include "opsmith/importer/translate/translator.h"

namespace opsmith::detail {
namespace {

Attributes passed_on(const NodeInHand& node, std::initializer_list<const char*> names) {
  Attributes attributes;
  for (const char* name : names) {
    const auto found = node.attributes.find(name);
    if (const auto plain = found != node.attributes.end() ? found->second.plain : std::nullopt) {
      attributes.emplace(name, *plain);
    }
  }
  return attributes;
}

Items recurrent(const NodeInHand& node) {
  enum Input : uint8_t { x, w, r, bias, lengths, first_hidden, first_cell, peepholes };
  constexpr std::string_view direction_names[] = {"forward", "reverse", "bidirectional"};
  const int kind = parse_enum<int>("direction", node.attribute<std::string>("direction").value_or("forward"),
                                   direction_names);
  TypedBuilder& builder = node.builder;
  const auto given = [&](Input input) { return node.optional_input(input); };
  const bool has_cell = node.op == "LSTM";

  std::vector<Values> results(has_cell ? 3 : 2);  // The outputs and each last state, from each direction.
  for (int direction = 0; direction < (kind == 2 ? 2 : 1); ++direction) {
    Attributes attributes = passed_on(node, {"layout"});
    attributes.emplace("direction", direction);
    const Values start = builder.step(
        "RecurrentStart",
        {given(x), given(w), given(r), given(bias), given(lengths), given(first_hidden), given(first_cell)},
        attributes);
    attributes = passed_on(node, {"activations", "activation_alpha", "activation_beta", "clip",
                                  "input_forget", "linear_before_reset"});
    attributes.insert({{"cell", std::string(node.op)},
                       {"direction", direction},
                       {"reversed", kind == 1 || direction == 1}});
    const Values last = builder.repeat(
        start[0], has_cell ? Values{start[2], start[3]} : Values{start[2]}, [&](const Values& state) {
          return builder.step("RecurrentTurn",
                              {state[0], start[1], given(r), given(bias), given(lengths), given(peepholes),
                               state[1], has_cell ? state[2] : Value()},
                              attributes);
        });
    for (size_t i = 0; i < last.size(); ++i) results[(i + 1) % last.size()].push_back(last[i]);
  }
  Attributes attributes = passed_on(node, {"layout"});
  attributes.emplace("reversed", kind != 0);
  Items outputs;
  for (const Values& directions : results) {
    outputs.emplace_back(builder.step("RecurrentResult", directions, attributes)[0]);
  }
  return outputs;
}

Value row_of(TypedBuilder& builder, Value x, int64_t axis, Value iteration, Value trip_count) {
  if (x.is_absent()) return x;
  return builder.step("ScanRow", {x, iteration, trip_count}, {{"axis", axis}, {"reversed", false}})[0];
}

Value stacked_along(TypedBuilder& builder, Value rows, int64_t axis) {
  return builder.step("ScanResult", {rows}, {{"axis", axis}, {"reversed", false}})[0];
}

Items linear_attention(const NodeInHand& node) {
  enum Input : uint8_t { query, key, value, past, decay, rate };
  TypedBuilder& builder = node.builder;
  const Values start =
      builder.step("LinearAttentionStart", {node.input(key), node.input(value), node.optional_input(past)},
                   passed_on(node, {"q_num_heads", "kv_num_heads", "v_num_heads"}));
  const auto as_given = [&](Value state) {
    return builder.standard("CastLike",
                            {state, node.input(node.optional_input(past).is_absent() ? query : past)});
  };
  const Values last = builder.repeat(start[0], {start[1]}, [&](const Values& state) {
    Values inputs = {state[1]};
    for (const Input input : {query, key, value, decay, rate}) {
      inputs.push_back(row_of(builder, node.optional_input(input), 1, state[0], start[0]));
    }
    Values outputs =
        builder.step("LinearAttentionTurn", inputs,
                     passed_on(node, {"q_num_heads", "kv_num_heads", "v_num_heads", "scale", "update_rule"}));
    if (node.output_count > 2) outputs.push_back(as_given(outputs[0]));
    return outputs;
  });
  Items outputs = {stacked_along(builder, last[1], 1), as_given(last[0])};
  if (node.output_count > 2) outputs.emplace_back(stacked_along(builder, last[2], 1));
  return outputs;
}

Items running_log_sum(const NodeInHand& node) {
  TypedBuilder& builder = node.builder;
  const int64_t axis = node.attribute<int64_t>("axis").value_or(0);
  const Values start = builder.step("LogSumStart", {node.input(0)}, {{"axis", axis}});
  const Values last = builder.repeat(start[0], {start[1]}, [&](const Values& state) {
    return builder.step("LogSumTurn", {state[1], row_of(builder, node.input(0), axis, state[0], start[0])});
  });
  return {stacked_along(builder, last[1], axis)};
}

}  // namespace

Expansions iterative_expansions() {
  return {{"RNN", recurrent},
          {"GRU", recurrent},
          {"LSTM", recurrent},
          {"LinearAttention", linear_attention},
          {"LogCumSumExp", running_log_sum}};
}

}  // namespace opsmith::detail
