// The steps of LinearAttention and LogCumSumExp. The importer puts the loop round them.

#include <cmath>

#include "opsmith/ops/onnx/heads.h"

namespace opsmith::ops::onnx {
namespace {

struct Heads {
  Heads(int64_t queries, int64_t keys, int64_t given_values)
      : queries(queries), keys(keys), states(given_values == 0 ? keys : given_values) {
    expect_positive(queries, "q_num_heads");
    expect_positive(keys, "kv_num_heads");
    expect_positive(states, "v_num_heads");
    if (given_values == 0 ? queries % keys != 0 : queries != keys || states % keys != 0) {
      refuse("the numbers of heads", to_string(Shape{queries, keys, states}),
             "either the queries' or the values' to be a multiple of the keys', and the other the same");
    }
  }

  int64_t queries;
  int64_t keys;
  int64_t states;
};

Tensors attention_start(const Tensor& keys, const Tensor& values, const Optional& past, int64_t q_heads,
                        int64_t kv_heads, int64_t v_heads) {
  const Heads heads(q_heads, kv_heads, v_heads);
  expect_rank(keys, "key", 3, 3);
  expect_rank(values, "value", 3, 3);
  const Shape state = {keys.shape()[0], heads.states, keys.shape()[2] / heads.keys,
                       values.shape()[2] / heads.states};
  if (past) expect_shape(*past, "past_state", state);
  return {vector_of({keys.shape()[1]}),
          past ? reshape(cast_to(*past, f32), state) : broadcast(0, state, f32)};
}
const auto attention_start_op =
    define_step("LinearAttentionStart", attention_start,
                {"key", "value", "past_state", "q_num_heads", "kv_num_heads", {"v_num_heads", 0}},
                "The number of tokens, and the first state");

enum class UpdateRule : uint8_t { linear, gated, delta, gated_delta };

/// `state` is [batch, heads, key size, value size]. The others are one token's: [batch, heads * size].
Tensors attention_turn(const Tensor& state, const Tensor& query, const Tensor& key, const Tensor& value,
                       const Optional& decay, const Optional& rate, int64_t q_heads, int64_t kv_heads,
                       int64_t v_heads, float scale, UpdateRule rule) {
  if (decay.has_value() != (rule == UpdateRule::gated || rule == UpdateRule::gated_delta) ||
      rate.has_value() != (rule == UpdateRule::delta || rule == UpdateRule::gated_delta)) {
    refuse("update_rule", "other inputs",
           "`decay` for the gated rules alone, and `beta` for the delta rules alone");
  }
  const Heads heads(q_heads, kv_heads, v_heads);
  const Shape& s = state.shape();
  const int64_t outputs = std::max(heads.queries, heads.states);
  // Neighbouring heads share one where there are fewer.
  const auto repeated = [&](const Tensor& x, int64_t own, int64_t count, const Shape& each) {
    const Tensor apart = reshape(cast_to(x, f32), chain({s[0], own, 1}, each));
    return reshape(broadcast(apart, chain({s[0], own, count / own}, each)), chain({s[0], count}, each));
  };
  const auto by_key_element = [&](const Tensor& x) { return reshape(cast_to(x, f32), {s[0], s[1], -1, 1}); };
  const Tensor keys = repeated(key, heads.keys, heads.states, {s[2], 1});
  const Tensor values = repeated(value, heads.states, heads.states, {1, s[3]});
  const Tensor decayed = decay ? state * broadcast(vexp(by_key_element(*decay)), s) : state;
  const Tensor update =
      rate ? broadcast(reshape(cast_to(*rate, f32), {s[0], rate->shape()[1], 1, 1}), values.shape()) *
                 (values - reduce_sum(decayed * keys, 2, /*keepdims=*/true))
           : values;
  const Tensor next = decayed + (keys * update);
  const Tensor read = reduce_sum(repeated(query, heads.queries, outputs, {s[2], 1}) *
                                     repeated(next, heads.states, outputs, {s[2], s[3]}),
                                 2);
  const Tensor output = vmuls(read, scale != 0 ? Expr(scale) : 1 / sqrt(cast(s[2], f32)));
  return {next, reshape(cast_to(output, query.dtype()), {s[0], outputs * s[3]})};
}
const auto attention_turn_op = define_step("LinearAttentionTurn", attention_turn,
                                           {"state",
                                            "query",
                                            "key",
                                            "value",
                                            "decay",
                                            "beta",
                                            "q_num_heads",
                                            "kv_num_heads",
                                            {"v_num_heads", 0},
                                            {"scale", 0},
                                            {"update_rule", "gated_delta"}},
                                           "The state after one token, and its output");

Tensors log_sum_start(const Tensor& x, int axis) {
  const int along = axis_in(x, axis);
  return {vector_of({x.shape()[along]}),
          broadcast(-INFINITY, chain(part(x.shape(), 0, along), part(x.shape(), along + 1)), f64)};
}
const auto log_sum_start_op = define_step("LogSumStart", log_sum_start, {"X", "axis"},
                                          "The number of terms, and the log of an empty sum");

Tensors log_sum_turn(const Tensor& total, const Tensor& term) {
  const Tensor wide = cast_to(widened(term, "X"), f64);
  const Tensor larger = vmax(total, wide);
  const Tensor next =
      vsel(vabs(larger) == INFINITY, larger, larger + vlog1p(vexp(vmin(total, wide) - larger)));
  return {next, cast_to(next, term.dtype())};
}
const auto log_sum_turn_op = define_step("LogSumTurn", log_sum_turn, {"total", "term"},
                                         "log(exp(total) + exp(term)), to carry on and as a result");

}  // namespace
}  // namespace opsmith::ops::onnx
