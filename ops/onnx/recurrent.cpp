// The steps of RNN, GRU and LSTM, for one direction. The importer puts the loop round them.

#include <map>

#include "opsmith/dsl/matmul.h"
#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

using Numbers = std::optional<std::vector<float>>;
using Activation = std::function<Tensor(const Tensor&)>;

Tensor entry(const Tensor& x, const Dim& position) {
  return reshape(slice_along(x, 0, position, position + 1), part(x.shape(), 1));
}

/// Piece `i` of `count` along the last axis.
Tensor piece(const Tensor& x, int i, int count) {
  const Dim size = x.shape()[-1] / count;
  return slice_along(x, -1, size * i, size * (i + 1));
}

/// The input's share of every step's gates, and the states to start from.
Tensors start(const Tensor& input, const Tensor& w, const Tensor& r, const Optional& bias,
              const Optional& lengths, const Optional& hidden, const Optional& cell, int direction,
              bool is_batch_first) {
  for (const Tensor& x : {input, w, r}) expect_rank(x, "X, W and R", 3, 3);
  const Tensor x = is_batch_first ? transpose(input, {1, 0, 2}) : input;
  const Shape state = {x.shape()[1], r.shape()[2]};
  const auto initial = [&](const Optional& given) {
    if (!given) return broadcast(0, state, x.dtype());
    return broadcast(entry(is_batch_first ? transpose(*given, {1, 0, 2}) : *given, direction), state);
  };
  const Optional own_bias = bias ? Optional(piece(entry(*bias, direction), 0, 2)) : std::nullopt;
  const Tensor steps = vector_of({x.shape()[0]});
  Tensor gates = matmul(x, entry(w, direction), {.trans_b = true, .tensor_bias = own_bias});
  if (lengths) {
    expect_shape(*lengths, "sequence_lens", {x.shape()[1]});
    gates = require(gates, vand(*lengths >= 0, *lengths <= x.shape()[0]),
                    "got a length outside the sequence, expected 0 up to its size");
  }
  return {steps, gates, initial(hidden), initial(cell)};
}
const auto start_op = define_step(
    "RecurrentStart", start,
    {"X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "direction", {"layout", false}},
    "The number of steps, the input's share of their gates, and the first states");

/// Those that have an alpha or a beta take the next from each list.
std::vector<Activation> activations_of(const std::vector<std::string>& names, const Numbers& alphas,
                                       const Numbers& betas) {
  std::map<std::string, std::vector<float>> lists = {{"alpha", alphas.value_or(std::vector<float>())},
                                                     {"beta", betas.value_or(std::vector<float>())}};
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    Attributes taken;
    const bool has_both = name == "Affine" || name == "ScaledTanh" || name == "HardSigmoid";
    const bool has_alpha = has_both || name == "LeakyRelu" || name == "ThresholdedRelu" || name == "Elu";
    for (auto& [key, list] : lists) {
      if (list.empty() || !(key == "alpha" ? has_alpha : has_both)) continue;
      taken.emplace(key, list[0]);
      list.erase(list.begin());
    }
    activations.emplace_back([=](const Tensor& x) {
      const auto given = [&](const char* key, float otherwise) {
        return taken.contains(key) ? taken.at(key).as<float>() : otherwise;
      };
      if (name == "Affine") return (given("alpha", 1) * x) + given("beta", 0);
      if (name == "ScaledTanh") return given("alpha", 1) * vtanh(given("beta", 1) * x);
      return standard(name, {x}, taken);
    });
  }
  return activations;
}

enum class Cell : uint8_t { RNN, GRU, LSTM };

struct Step {
  Tensor gates;
  Tensor weights;
  Optional bias;
  std::vector<Activation> activations;
  std::optional<float> limit;

  Tensor recurrent(const Tensor& hidden, int first, int end, int count) const {
    const Dim size = weights.shape()[0] / count;
    const Optional own_bias = bias ? Optional(slice_along(*bias, 0, size * first, size * end)) : std::nullopt;
    return matmul(hidden, slice_along(weights, 0, size * first, size * end),
                  {.trans_b = true, .tensor_bias = own_bias});
  }
  Tensor activated(size_t which, const Tensor& x) const {
    return activations[which](limit ? clip(x, *limit, -*limit) : x);
  }
};

Tensor gru(const Step& step, const Tensor& hidden, bool resets_after) {
  const Tensor both = step.recurrent(hidden, 0, 2, 3);
  const Tensor update = step.activated(0, piece(step.gates, 0, 3) + piece(both, 0, 2));
  const Tensor reset = step.activated(0, piece(step.gates, 1, 3) + piece(both, 1, 2));
  const Tensor kept =
      resets_after ? reset * step.recurrent(hidden, 2, 3, 3) : step.recurrent(reset * hidden, 2, 3, 3);
  return ((1 - update) * step.activated(1, piece(step.gates, 2, 3) + kept)) + (update * hidden);
}

Tensors lstm(const Step& step, const Tensor& hidden, const Tensor& cell, const Optional& peepholes,
             bool is_coupled) {
  const Tensor gates = step.gates + step.recurrent(hidden, 0, 4, 4);
  const auto gate = [&](int i, const Tensor& seen) {
    return step.activated(
        0, peepholes ? piece(gates, i, 4) + (piece(*peepholes, i, 3) * seen) : piece(gates, i, 4));
  };
  const Tensor input = gate(0, cell);
  const Tensor next =
      ((is_coupled ? 1 - input : gate(2, cell)) * cell) + (input * step.activated(1, piece(gates, 3, 4)));
  return {gate(1, next) * step.activations[2](next), next};
}

/// A step beyond a sequence's length keeps its states, and gives zeros.
Tensors turn_of(const Tensor& turn, const Tensor& gates, const Tensor& r, const Optional& bias,
                const Optional& lengths, const Optional& peepholes, const Tensor& hidden,
                const Optional& cell, Cell kind, int direction, bool is_reversed,
                const std::optional<std::vector<std::string>>& names, const Numbers& alphas,
                const Numbers& betas, std::optional<float> limit, bool is_coupled, bool resets_after) {
  const int count = static_cast<int>(kind) + 1;
  const std::vector<Activation> activations = activations_of(
      names.value_or(part<std::string>({"Sigmoid", "Tanh", "Tanh"}, kind == Cell::RNN ? 1 : 0)), alphas,
      betas);
  const int first = names ? direction * count : 0;
  if (std::ssize(activations) < first + count) expect_count(activations.size(), "activations", first + count);
  const Expr time = is_reversed ? (gates.shape()[0] - 1) - turn() : turn();
  const Step step{
      compute(part(gates.shape(), 1), [&](const Index& b, const Index& g) { return gates(time, b, g); }),
      entry(r, direction), bias ? Optional(piece(entry(*bias, direction), 1, 2)) : std::nullopt,
      part(activations, first), limit};
  const Tensors states = cell ? Tensors{hidden, *cell} : Tensors{hidden};
  const Optional own_peepholes = peepholes ? Optional(entry(*peepholes, direction)) : std::nullopt;
  Tensors next = kind == Cell::LSTM ? lstm(step, hidden, states.back(), own_peepholes, is_coupled)
                 : kind == Cell::GRU
                     ? Tensors{gru(step, hidden, resets_after)}
                     : Tensors{step.activated(0, step.gates + step.recurrent(hidden, 0, 1, 1))};
  next.push_back(next[0]);
  if (!lengths) return next;
  const Tensor is_within =
      compute(hidden.shape(), [&](const Index& b, const Index&) { return time < cast((*lengths)(b), i64); });
  for (size_t i = 0; i < next.size(); ++i) {
    next[i] = vsel(is_within, next[i], i < states.size() ? Operand(states[i]) : Operand(0));
  }
  return next;
}
const auto turn_op = define_step("RecurrentTurn", turn_of,
                                 {"turn",
                                  "gates",
                                  "R",
                                  "B",
                                  "sequence_lens",
                                  "P",
                                  "h",
                                  "c",
                                  "cell",
                                  "direction",
                                  "reversed",
                                  "activations",
                                  "activation_alpha",
                                  "activation_beta",
                                  "clip",
                                  {"input_forget", false},
                                  {"linear_before_reset", false}},
                                 "The next states of an RNN, a GRU or an LSTM, and its output");

/// Takes a state from each direction, or its outputs in the order of its turns.
Tensor gathered(const Tensors& directions, bool is_last_reversed, bool is_batch_first) {
  Tensors all;
  for (const Tensor& x : directions) {
    const bool is_turned = x.rank() == 3 && is_last_reversed && &x == &directions.back();
    all.push_back(
        library("Unsqueeze", {is_turned ? library("Reverse", {x}, {{"axes", 0}}) : x}, {{"axes", -3}}));
  }
  const Tensor result = concat(all, -3);
  return is_batch_first ? move_axis(result, -2, 0) : result;
}
const auto recurrent_result_op =
    define_step("RecurrentResult", gathered, {"directions", "reversed", {"layout", false}},
                "One result of a recurrent operator, from that of each direction");

}  // namespace
}  // namespace opsmith::ops::onnx
