// An If becomes a real branch where its types allow. Otherwise its condition has to be decided or assumed.

#include <algorithm>

#include "opsmith/importer/translate/translator.h"

namespace opsmith::detail {
namespace {

Values branches(const NodeInHand& node, Value condition, const std::function<Values(Values)>& finish) {
  const auto branch = [&](const char* name) {
    return node.builder.subgraph(name, {},
                                 [&](const Values&) { return finish(tensors_of(node.run(name, {}))); });
  };
  const int first = branch("then_branch");
  return node.builder.if_else(condition, first, branch("else_branch"));
}

/// The branches run twice: as far as it takes to know the sizes that differ, and then to fill the outputs.
/// `shapes` are those of each branch's outputs.
Values branches_of_different_sizes(const NodeInHand& node, Value condition,
                                   const std::vector<std::vector<Shape>>& shapes) {
  TypedBuilder& builder = node.builder;
  if (!std::ranges::equal(shapes[0], shapes[1], {}, &Shape::rank, &Shape::rank)) fail("got different ranks");
  std::vector<std::pair<Dim, Dim>> pairs;  // Each is bound once, however many outputs have it.
  std::vector<std::pair<size_t, int64_t>> places;
  std::vector<std::vector<int64_t>> pair_at(shapes[0].size());  // By output and axis, or -1.
  for (size_t i = 0; i < pair_at.size(); ++i) {
    for (int axis = 0; axis < shapes[0][i].rank(); ++axis) {
      const std::pair pair(shapes[0][i][axis], shapes[1][i][axis]);
      const int64_t known = std::ranges::find(pairs, pair) - pairs.begin();
      pair_at[i].push_back(pair.first == pair.second ? -1 : known);
      if (pair_at[i].back() != std::ssize(pairs)) continue;
      pairs.push_back(pair);
      places.emplace_back(i, axis);
    }
  }
  const Value sizes = builder.step(
      "AsSizes", branches(node, condition, [&](const Values& outputs) {
        Values each;
        for (const auto& [i, axis] : places) {
          each.push_back(builder.standard("Shape", {outputs[i]}, {{"start", axis}, {"end", axis + 1}}));
        }
        return Values{builder.standard("Concat", each, {{"axis", 0}})};
      }))[0];
  return branches(node, condition, [&](Values outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Value which = builder.integers(pair_at[i]);
      const Value shape = builder.standard(
          "Where", {builder.standard("Less", {which, builder.scalar(0)}),
                    builder.standard("Shape", {outputs[i]}), builder.standard("Gather", {sizes, which})});
      outputs[i] = builder.standard("Reshape", {outputs[i], shape}, {{"allowzero", true}});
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
    std::vector<std::vector<Shape>> shapes;
    error = builder.try_to([&] {
      outputs = branches(node, condition, [&](Values results) {
        shapes.emplace_back();
        for (const Value& result : results) shapes.back().push_back(builder.type(result).shape);
        return results;
      });
    });
    if (error && shapes.size() == 2 &&
        !builder.try_to([&] { outputs = branches_of_different_sizes(node, condition, shapes); })) {
      error.reset();
    }
    if (!error) return items_of(outputs);
  }
  return node.run(builder.holds(condition, error ? error->what() : "") ? "then_branch" : "else_branch", {});
}

}  // namespace

Value one_element(TypedBuilder& builder, Value value, DType dtype, const char* what) {
  if (value.is_absent()) return value;
  const TensorType type = builder.type(value);
  if (type.dtype != dtype) fail("{}: got {}, expected one {}", what, type, dtype);
  return type.shape.empty() ? value : builder.standard("Reshape", {value, builder.integers({})});
}

Items squeeze_of_ones(const NodeInHand& node) {
  TypedBuilder& builder = node.builder;
  const Value x = node.input(0);
  const Shape shape = builder.type(x).shape;
  std::vector<int64_t> axes;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool is_one =
        shape[axis].is_constant()
            ? shape[axis] == 1
            : builder.holds(
                  builder.standard("Equal", {builder.size_along(x, axis), builder.scalar(1)}),
                  formatted(
                      "got the size {}, which is known only at run time, expected to know whether it is 1",
                      shape[axis]));
    if (is_one) axes.push_back(axis);
  }
  return {axes.empty() ? x : builder.standard("Squeeze", {x, builder.integers(axes)})};
}

Expansions branch_expansions() { return {{"If", if_node}}; }

}  // namespace opsmith::detail
