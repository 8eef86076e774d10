// LinearAttention and LogCumSumExp, which are scans.

#include <cmath>

#include "opsmith/dsl/recurrence.h"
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

enum class UpdateRule : uint8_t { linear, gated, delta, gated_delta };

/// The state is [batch, heads, key size, value size]. The sequences are [batch, tokens, heads * size].
Tensors linear_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& past,
                         const Optional& decay, const Optional& rate, int64_t q_heads, int64_t kv_heads,
                         int64_t v_heads, float scale, UpdateRule rule, int64_t /*chunk_size*/,
                         int64_t output_count) {
  if (decay.has_value() != (rule == UpdateRule::gated || rule == UpdateRule::gated_delta) ||
      rate.has_value() != (rule == UpdateRule::delta || rule == UpdateRule::gated_delta)) {
    refuse("update_rule", "other inputs",
           "`decay` for the gated rules alone, and `beta` for the delta rules alone");
  }
  const Heads heads(q_heads, kv_heads, v_heads);
  for (const Tensor& x : {query, key, value, decay.value_or(key), rate.value_or(key)}) {
    expect_rank(x, "a sequence", 3, 3);
  }
  const Shape s = {key.shape()[0], heads.states, key.shape()[2] / heads.keys,
                   value.shape()[2] / heads.states};
  if (past) expect_shape(*past, "past_state", s);
  const Dim& tokens = key.shape()[1];
  const int64_t readers = std::max(heads.queries, heads.states) / heads.states;  // Of each state.

  // As [batch, tokens, states, ...]. Neighbouring heads share one where there are fewer.
  const auto by_state = [&](const Tensor& x, int64_t own, const Shape& each) {
    const Shape outer = {s[0], tokens};
    const Tensor apart = reshape(cast_to(x, f32), chain(outer, chain({own, 1}, each)));
    return reshape(broadcast(apart, chain(outer, chain({own, heads.states / own}, each))),
                   chain(outer, chain({s[1]}, each)));
  };
  Tensors sequences = {by_state(query, heads.queries / readers, {readers, s[2], 1}),
                       by_state(key, heads.keys, {s[2], 1}), by_state(value, heads.states, {1, s[3]})};
  if (decay) sequences.push_back(by_state(*decay, heads.states, {decay->shape()[2] / heads.states, 1}));
  if (rate) sequences.push_back(by_state(*rate, rate->shape()[2] == 1 ? 1 : heads.states, {1, 1}));

  const auto step = [&](const Tensors& state, const Tensors& x) {
    const Tensor decayed = decay ? state[0] * broadcast(vexp(x[3]), s) : state[0];
    const Tensor update = rate ? x.back() * (x[2] - reduce_sum(decayed * x[1], 2, /*keepdims=*/true)) : x[2];
    const Tensor next = decayed + (x[1] * update);
    const Tensor read = reduce_sum(x[0] * reshape(next, {s[0], s[1], 1, s[2], s[3]}), 3);
    return Scanned{{next}, {vmuls(read, scale != 0 ? Expr(scale) : 1 / sqrt(cast(s[2], f32))), next}};
  };
  const Scanned all =
      scan(step, {past ? reshape(cast_to(*past, f32), s) : broadcast(0, s, f32)}, sequences, 1);
  const DType state_dtype = past.value_or(query).dtype();
  Tensors outputs = {reshape(cast_to(all.ys[0], query.dtype()), {s[0], tokens, readers * s[1] * s[3]}),
                     cast_to(all.state[0], state_dtype)};
  if (output_count > 2) outputs.push_back(cast_to(all.ys[1], state_dtype));
  return outputs;
}
const auto linear_attention_op = define("LinearAttention", linear_attention,
                                        {"query",
                                         "key",
                                         "value",
                                         "past_state",
                                         "decay",
                                         "beta",
                                         "q_num_heads",
                                         "kv_num_heads",
                                         {"v_num_heads", 0},
                                         {"scale", 0},
                                         {"update_rule", "gated_delta"},
                                         {"chunk_size", 64},
                                         "num_outputs"});

Tensor running_log_sum(const Tensor& x, int axis) {
  const int along = axis_in(x, axis);
  const auto step = [&](const Tensor& total, const Tensor& term) {
    const Tensor larger = vmax(total, term);
    const Tensor next =
        vsel(vabs(larger) == INFINITY, larger, larger + vlog1p(vexp(vmin(total, term) - larger)));
    return std::pair(next, cast_to(next, x.dtype()));
  };
  const Tensor nothing =
      broadcast(-INFINITY, chain(part(x.shape(), 0, along), part(x.shape(), along + 1)), f64);
  return scan(step, nothing, cast_to(widened(x, "X"), f64), along).second;
}
const auto running_log_sum_op = define("LogCumSumExp", running_log_sum, {"X", {"axis", 0}});

}  // namespace
}  // namespace opsmith::ops::onnx
