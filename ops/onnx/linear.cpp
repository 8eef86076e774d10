#include <map>

#include "opsmith/dsl/matmul.h"
#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

/// A vector is a row on the left and a column on the right, and that axis is dropped again.
Tensor matrix_product(const Tensor& a, const Tensor& b) {
  const Tensor result = matmul(a.rank() == 1 ? reshape(a, {1, a.shape()[0]}) : a,
                               b.rank() == 1 ? reshape(b, {b.shape()[0], 1}) : b);
  Shape shape = result.shape();
  if (a.rank() == 1) shape.erase(shape.end() - 2);
  if (b.rank() == 1) shape.pop_back();
  return reshape(result, shape);
}
const auto mat_mul_op = define("MatMul", matrix_product, {"A", "B"});

Tensor scaled_product(const Tensor& a, const Tensor& b, const Optional& c, float alpha, float beta,
                      int64_t trans_a, int64_t trans_b, bool /*broadcast*/) {
  expect_rank(a, "A", 1, INT32_MAX);
  expect_rank(b, "B", 2, 2);
  const bool is_vector = a.rank() == 1;
  const Tensor result =
      gemm(is_vector ? reshape(a, {1, a.shape()[0]}) : a, b,
           {alpha, beta, beta == 0 ? std::nullopt : c, trans_a != 0 && !is_vector, trans_b != 0});
  return is_vector ? flat(result) : result;
}
const auto gemm_op =
    define("Gemm", scaled_product,
           {"A", "B", "C", {"alpha", 1}, {"beta", 1}, {"transA", 0}, {"transB", 0}, {"broadcast", true}});

/// Each row times the matrix of each group that it selects, as in a mixture of experts.
Tensor grouped_product(const Tensor& x, const Tensor& weights, const Tensor& selected, const Optional& bias,
                       int64_t trans_b) {
  expect_rank(x, "input", 2, 2);
  expect_rank(weights, "weights", 3, 3);
  expect_rank(selected, "group_indices", 2, 2);
  const Tensor matrices = widened(trans_b != 0 ? transpose(weights, {0, 2, 1}) : weights, "weights");
  const Shape& sizes = matrices.shape();
  const Tensor rows = widened(reshape(x, {selected.shape()[0], sizes[1]}), "input");
  expect_shape(x, "input", rows.shape());
  const Tensor given = cast_to(selected, i64);
  const Tensor groups = require(given, vand(given >= 0, given < sizes[0]),
                                "got a group that is out of range, expected one of the weights'");
  const Optional addends =
      bias ? Optional(broadcast(widened(*bias, "bias"), {sizes[0], sizes[2]})) : std::nullopt;
  return compute(chain(groups.shape(), {sizes[2]}), [&](const Index& m, const Index& s, const Index& n) {
    const Axis k = reduce_axis(sizes[1]);
    const Expr total = sum(rows(m, k) * matrices(groups(m, s), k, n), k);
    return cast(addends ? total + (*addends)(groups(m, s), n) : total, x.dtype());
  });
}
const auto grouped_mat_mul_op =
    define("GroupedMatMul", grouped_product, {"input", "weights", "group_indices", "bias", {"transB", 0}});

/// A tensor with a label for each axis. The axes under an ellipsis are labelled 1, 2, … from the last.
struct Labelled {
  Tensor tensor;
  std::string labels;
};

bool has(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

std::string expanded(std::string term, int64_t hidden_axes) {
  const size_t dots = term.find("...");
  if (dots == std::string::npos || hidden_axes < 0 || hidden_axes >= ' ') return term;
  std::string hidden(hidden_axes, 0);
  std::iota(hidden.rbegin(), hidden.rend(), 1);
  return term.replace(dots, 3, hidden);
}

/// The product of the factors, summed over every label but those in `kept`.
Labelled contracted(const std::vector<Labelled>& factors, const std::string& kept) {
  std::map<char, Dim> sizes;
  for (const auto& [tensor, labels] : factors) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      Dim& size = sizes.try_emplace(labels[axis], 1).first->second;
      size = shape_util::broadcast_shapes({size}, {tensor.shape()[axis]}).result[0];
    }
  }
  const auto shape_for = [&](const std::string& labels) {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes.at(label));
    return shape;
  };
  const Tensor result = compute(shape_for(kept), [&](const Indices& own) {
    std::map<char, Index> indices;
    std::vector<Axis> summed;
    for (const auto& [label, size] : sizes) {
      indices.emplace(label,
                      has(kept, label) ? own[kept.find(label)] : summed.emplace_back(reduce_axis(size)));
    }
    Exprs values;
    for (const auto& [tensor, labels] : factors) {
      Indices at;
      for (const char label : labels) at.push_back(indices.at(label));
      values.push_back(broadcast(tensor, shape_for(labels))(at));
    }
    const Expr value = values.size() == 1 ? values[0] : values[0] * values[1];
    return summed.empty() ? value : sum(value, summed);
  });
  return {result, kept};
}

/// The labels that occur once in alphabetical order, after those under an ellipsis.
std::string implied_result(const std::string& all, int hidden_axes) {
  std::string once = all;
  std::erase_if(once, [&](char label) { return label < ' ' || std::ranges::count(all, label) > 1; });
  std::ranges::sort(once);
  return expanded("..." + once, hidden_axes);
}

Tensor einsum(const Tensors& inputs, std::string equation) {
  std::erase(equation, ' ');
  const auto mistake = [&] {
    refuse("equation", "`" + equation + "`",
           "a letter for each axis of each input, and some of those once each after ->");
  };
  const size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow) + ",";
  if (std::ranges::count(terms, ',') != std::ssize(inputs)) mistake();
  std::vector<Labelled> operands;
  std::string all;
  int hidden_axes = 0;
  for (const Tensor& input : inputs) {
    const std::string term = terms.substr(0, terms.find(','));
    terms.erase(0, term.size() + 1);
    const std::string labels = expanded(term, input.rank() + 3 - std::ssize(term));
    if (std::ssize(labels) != input.rank() || has(labels, '.')) mistake();
    hidden_axes = std::max(
        hidden_axes, static_cast<int>(std::ranges::count_if(labels, [](char label) { return label < ' '; })));
    operands.push_back({is_float(input.dtype()) ? widened(input) : input, labels});
    all += labels;
  }
  const std::string result = arrow == std::string::npos ? implied_result(all, hidden_axes)
                                                        : expanded(equation.substr(arrow + 2), hidden_axes);
  for (const char label : result) {
    if (!has(all, label) || std::ranges::count(result, label) > 1) mistake();
  }
  // Two at a time from the left, keeping the labels that are still needed.
  for (; operands.size() > 2; operands.erase(operands.begin())) {
    std::string needed = result;
    for (const Labelled& later : part(operands, 2)) needed += later.labels;
    std::string kept;
    for (const char label : operands[0].labels + operands[1].labels) {
      if (has(needed, label) && !has(kept, label)) kept += label;
    }
    operands[1] = contracted(part(operands, 0, 2), kept);
  }
  return cast_to(contracted(operands, result).tensor, inputs[0].dtype());
}
const auto einsum_op = define("Einsum", einsum, {"Inputs", "equation"});

/// Gaussian elimination with the largest pivot, written out for each column.
Tensor determinant(const Tensor& x) {
  expect_rank(x, "X", 2, INT32_MAX);
  const Shape batch = part(x.shape(), 0, -2);
  const Dim count = count_of(batch);
  const int64_t side = as_constant(x.shape()[-1]);
  if (side > 256) refuse("X", to_string(x), "at most 256 rows");
  Tensor rest = reshape(widened(x), {count, side, side});
  Tensor result = broadcast(1, {count}, rest.dtype());
  for (int64_t size = side; size > 0; --size) {
    const Tensor best =
        argmax(compute({count, size}, [&](const Index& b, const Index& i) { return abs(rest(b, i, 0)); }), 1);
    const Tensor pivot_row =
        compute({count, size}, [&](const Index& b, const Index& j) { return rest(b, best(b), j); });
    result = compute({count}, [&](const Index& b) {
      return result(b) * select(best(b) == 0, pivot_row(b, 0), -pivot_row(b, 0));
    });
    rest = compute({count, size - 1, size - 1}, [&](const Index& b, const Index& i, const Index& j) {
      const Expr row = select(i + 1 == best(b), 0, i + 1);
      return rest(b, row, j + 1) -
             select(pivot_row(b, 0) == 0, 0, rest(b, row, 0) / pivot_row(b, 0) * pivot_row(b, j + 1));
    });
  }
  return reshape(cast_to(result, x.dtype()), batch);
}
const auto det_op = define("Det", determinant, {"X"});

}  // namespace
}  // namespace opsmith::ops::onnx
