// RNN, GRU and LSTM, as a scan for each direction.

#include <map>

#include "opsmith/dsl/matmul.h"
#include "opsmith/dsl/recurrence.h"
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

enum class Course : uint8_t { forward, reverse, bidirectional };

/// The inputs and attributes of any of the three, with time as the first axis.
struct Layer {
  Cell cell;
  Tensor x;
  Tensor w;
  Tensor r;
  Optional bias;
  Optional lengths;
  std::vector<Optional> states;
  Optional peepholes;
  std::vector<Activation> activations;  // For each direction, or one list for all.
  std::optional<float> limit;
  bool has_variant;  // An LSTM couples its gates, or a GRU resets after its product.
};

/// A step beyond a sequence's length keeps its states, and gives zeros. A length of 0 leaves zeros as its
/// last states too, as in onnxruntime.
Scanned one_direction(const Layer& layer, int direction, bool is_reversed) {
  const auto own = [&](const Optional& both) {
    return both ? Optional(entry(*both, direction)) : std::nullopt;
  };
  const auto bias = [&](int half) {
    return layer.bias ? Optional(piece(*own(layer.bias), half, 2)) : std::nullopt;
  };
  const Tensor gates = matmul(layer.x, entry(layer.w, direction), {.trans_b = true, .tensor_bias = bias(0)});
  const Shape shape = {layer.x.shape()[1], layer.r.shape()[2]};
  Tensors init;
  for (const Optional& given : layer.states) {
    init.push_back(given ? broadcast(entry(*given, direction), shape) : broadcast(0, shape, layer.x.dtype()));
  }
  const int count = static_cast<int>(layer.cell) + 1;
  const Tensor times = compute({gates.shape()[0]}, [](const Index& t) { return t; });

  const auto one_step = [&](const Tensors& states, const Tensors& slices) {
    const Step step{slices[0], entry(layer.r, direction), bias(1), part(layer.activations, direction * count),
                    layer.limit};
    const Tensor& hidden = states[0];
    Tensors next =
        layer.cell == Cell::LSTM  ? lstm(step, hidden, states[1], own(layer.peepholes), layer.has_variant)
        : layer.cell == Cell::GRU ? Tensors{gru(step, hidden, layer.has_variant)}
                                  : Tensors{step.activated(0, step.gates + step.recurrent(hidden, 0, 1, 1))};
    if (!layer.lengths) return Scanned{next, {next[0]}};
    const Tensor is_within = compute(
        shape, [&](const Index& b, const Index&) { return slices[1]() < cast((*layer.lengths)(b), i64); });
    const Tensor output = vsel(is_within, next[0], 0);
    for (size_t i = 0; i < next.size(); ++i) next[i] = vsel(is_within, next[i], states[i]);
    return Scanned{next, {output}};
  };
  const Shape& all = gates.shape();
  const int pieces = layer.cell == Cell::LSTM ? 4 : layer.cell == Cell::GRU ? 3 : 1;
  expect_shape(gates, "X times W", {all[0], all[1], pieces * shape[1]});
  Scanned scanned = scan(one_step, init, Tensors{reshape(gates, {all[0], all[1], pieces * shape[1]}), times},
                         0, is_reversed);
  if (!layer.lengths) return scanned;
  const Tensor has_steps =
      compute(shape, [&](const Index& b, const Index&) { return (*layer.lengths)(b) > 0; });
  for (Tensor& last : scanned.state) last = vsel(has_steps, last, 0);
  return scanned;
}

/// The outputs of all steps, and then each last state.
Tensors run(Layer layer, Course direction, bool is_batch_first) {
  for (const Tensor& x : {layer.x, layer.w, layer.r}) expect_rank(x, "X, W and R", 3, 3);
  if (is_batch_first) {
    layer.x = transpose(layer.x, {1, 0, 2});
    for (Optional& state : layer.states) {
      state = state ? Optional(transpose(*state, {1, 0, 2})) : std::nullopt;
    }
  }
  if (const Optional lengths = layer.lengths) {
    expect_shape(*lengths, "sequence_lens", {layer.x.shape()[1]});
    layer.lengths = require(*lengths, vand(*lengths >= 0, *lengths <= layer.x.shape()[0]),
                            "got a length outside the sequence, expected 0 up to its size");
  }
  std::vector<Tensors> results(layer.states.size() + 1);
  for (int i = 0; i < (direction == Course::bidirectional ? 2 : 1); ++i) {
    const Scanned scanned = one_direction(layer, i, direction == Course::reverse || i == 1);
    const Tensors own = chain(scanned.ys, scanned.state);
    for (size_t j = 0; j < own.size(); ++j) {
      results[j].push_back(library("Unsqueeze", {own[j]}, {{"axes", -3}}));
    }
  }
  Tensors outputs;
  for (const Tensors& directions : results) {
    const Tensor both = concat(directions, -3);
    outputs.push_back(is_batch_first ? move_axis(both, -2, 0) : both);
  }
  return outputs;
}

using Names = std::optional<std::vector<std::string>>;

std::vector<Activation> activations_for(Cell cell, Course direction, const Names& names,
                                        const Numbers& alphas, const Numbers& betas) {
  const int count = static_cast<int>(cell) + 1;
  const int first = cell == Cell::RNN ? 1 : 0;
  const auto usual = part<std::string>({"Sigmoid", "Tanh", "Tanh"}, first, first + count);
  const std::vector<Activation> activations =
      activations_of(names.value_or(chain(usual, usual)), alphas, betas);
  const int needed = direction == Course::bidirectional ? 2 * count : count;
  if (std::ssize(activations) < needed) expect_count(activations.size(), "activations", needed);
  return activations;
}

// `hidden_size` follows from R, and `output_sequence` is from before outputs were optional.

Tensors gated_unit(const Tensor& x, const Tensor& w, const Tensor& r, const Optional& bias,
                   const Optional& lengths, const Optional& hidden, const Names& names, const Numbers& alphas,
                   const Numbers& betas, std::optional<float> limit, Course direction,
                   std::optional<int64_t> /*hidden_size*/, bool is_batch_first, bool /*output_sequence*/,
                   bool resets_after) {
  const auto activations = activations_for(Cell::GRU, direction, names, alphas, betas);
  return run({Cell::GRU, x, w, r, bias, lengths, {hidden}, {}, activations, limit, resets_after}, direction,
             is_batch_first);
}
const auto gru_op = define("GRU", gated_unit,
                           {"X",
                            "W",
                            "R",
                            "B",
                            "sequence_lens",
                            "initial_h",
                            "activations",
                            "activation_alpha",
                            "activation_beta",
                            "clip",
                            {"direction", "forward"},
                            "hidden_size",
                            {"layout", false},
                            {"output_sequence", false},
                            {"linear_before_reset", false}});

Tensors plain_unit(const Tensor& x, const Tensor& w, const Tensor& r, const Optional& bias,
                   const Optional& lengths, const Optional& hidden, const Names& names, const Numbers& alphas,
                   const Numbers& betas, std::optional<float> limit, Course direction,
                   std::optional<int64_t> /*hidden_size*/, bool is_batch_first, bool /*output_sequence*/) {
  const auto activations = activations_for(Cell::RNN, direction, names, alphas, betas);
  return run({Cell::RNN, x, w, r, bias, lengths, {hidden}, {}, activations, limit, false}, direction,
             is_batch_first);
}
const auto rnn_op = define("RNN", plain_unit,
                           {"X",
                            "W",
                            "R",
                            "B",
                            "sequence_lens",
                            "initial_h",
                            "activations",
                            "activation_alpha",
                            "activation_beta",
                            "clip",
                            {"direction", "forward"},
                            "hidden_size",
                            {"layout", false},
                            {"output_sequence", false}});

Tensors memory_unit(const Tensor& x, const Tensor& w, const Tensor& r, const Optional& bias,
                    const Optional& lengths, const Optional& hidden, const Optional& cell,
                    const Optional& peepholes, const Names& names, const Numbers& alphas,
                    const Numbers& betas, std::optional<float> limit, Course direction,
                    std::optional<int64_t> /*hidden_size*/, bool is_batch_first, bool /*output_sequence*/,
                    bool is_coupled) {
  const auto activations = activations_for(Cell::LSTM, direction, names, alphas, betas);
  return run({Cell::LSTM, x, w, r, bias, lengths, {hidden, cell}, peepholes, activations, limit, is_coupled},
             direction, is_batch_first);
}
const auto lstm_op = define("LSTM", memory_unit,
                            {"X",
                             "W",
                             "R",
                             "B",
                             "sequence_lens",
                             "initial_h",
                             "initial_c",
                             "P",
                             "activations",
                             "activation_alpha",
                             "activation_beta",
                             "clip",
                             {"direction", "forward"},
                             "hidden_size",
                             {"layout", false},
                             {"output_sequence", false},
                             {"input_forget", false}});

}  // namespace
}  // namespace opsmith::ops::onnx
