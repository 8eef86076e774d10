// Seeded random graphs. OPSMITH_TEST_GRAPHS sets how many.

#include <random>

#include "opsmith/graph/listing.h"
#include "support/graphs.h"

namespace opsmith::testing {
namespace {

/// Adds nodes at random, and keeps those that the checker accepts. The data is i32, whose sums are exact in
/// any order.
class RandomGraph {
 public:
  explicit RandomGraph(uint64_t seed) : random_(seed) {
    const Dim first = below(3) == 0 ? Dim("n") : Dim(one_of({1, 2, 6}));
    const Shape shape = below(2) == 0 ? Shape{first, one_of({4, 12, 34})}
                                      : Shape{first, one_of({2, 4}), one_of({3, 6}), one_of({4, 10})};
    known_.push_back({g_.input("x", shape, i32), {i32, shape}});
    known_.push_back({g_.input("y", {shape[-1]}, i32), {i32, {shape[-1]}}});
    for (int nodes = 3 + below(12); nodes > 0; --nodes) grow();
    g_.output("last", known_.back().value);
    for (int more = below(3); more > 0; --more) g_.output("more" + std::to_string(more), pick().value);
  }

  const Graph& graph() const { return g_.graph(); }

 private:
  struct Known {
    Value value;
    TensorType type;
  };

  int below(size_t count) { return static_cast<int>(random_() % count); }
  template <class T>
  T one_of(std::initializer_list<T> items) {
    return items.begin()[below(items.size())];
  }
  Known pick() { return below(3) > 0 ? known_.back() : known_[below(known_.size())]; }
  Known new_weight(const std::vector<int64_t>& shape) { return {weight(g_, shape, i32), {i32, shape}}; }

  void try_call(const std::string& op, const std::vector<Known>& inputs, const Attributes& attributes = {}) {
    Values parents;
    std::vector<std::optional<TensorType>> types;
    for (const Known& input : inputs) {
      parents.push_back(input.value);
      types.emplace_back(input.type);
    }
    try {
      const TensorType type = node_out_shape({.op = op, .attributes = attributes}, types)[0];
      if (type.shape.rank() > 5 || type.shape.element_count().evaluate({{"n", 4}}) > 20000) return;
      known_.push_back({g_.call(op, parents, attributes), type});
    } catch (const Error&) {
      return;
    }
  }

  /// Cuts a constant axis in two, or joins two, with -1 for the first.
  void reshape(const Known& x) {
    std::vector<int64_t> shape;
    for (const Dim& size : x.type.shape) shape.push_back(size.constant().value_or(-1));
    const int axis = below(shape.size());
    if (const int64_t part = one_of({2, 3}); below(2) == 0 && shape[axis] % part == 0) {
      shape[axis] /= part;
      shape.insert(shape.begin() + axis + below(2), part);
    } else if (axis > 0) {
      shape[axis - 1] = shape[axis - 1] < 0 || shape[axis] < 0 ? -1 : shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    }
    try_call("Reshape", {x}, {{"shape", shape}});
  }

  /// Symbolic sizes would pass the checker with anything, and fail when they are run.
  Known broadcastable_with(const Known& x) {
    const Known y = pick();
    const int shared = std::min(x.type.shape.rank(), y.type.shape.rank());
    const auto agrees = [](const Dim& a, const Dim& b) { return a == b || a == 1 || b == 1; };
    return std::equal(x.type.shape.rbegin(), x.type.shape.rbegin() + shared, y.type.shape.rbegin(), agrees)
               ? y
               : x;
  }

  void add_control_flow(const Known& x) {
    const Value other = pick().value;
    const auto changed = [&](Value value) {
      return g_.call("Sub", {g_.call("Square", {value}), g_.call("ReduceMax", {other})});
    };
    if (below(2) == 0) {
      const Value condition = g_.call("Greater", {g_.call("ReduceSum", {other}), g_.constant(0, i32)});
      known_.push_back({g_.if_else(
                            condition, [&]() -> Values { return {changed(x.value)}; },
                            [&]() -> Values { return {x.value}; }),
                        x.type});
    } else {
      const auto body = [&](Value, const Values& now) -> Values { return {Value(), changed(now[0])}; };
      known_.push_back({g_.loop(g_.constant(below(3), i64), Value(), {x.value}, body), x.type});
    }
  }

  void grow() {
    const Known x = pick();
    const Shape& shape = x.type.shape;
    if (shape.empty()) {
      try_call("Add", {x, pick()});
      return;
    }
    const int axis = below(shape.size());
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    const int64_t last = shape[-1].constant().value_or(0);
    const int64_t channels = shape.rank() == 4 ? shape[1].constant().value_or(0) : 0;
    const Known before = known_.back();
    switch (below(16)) {
      case 0: try_call(one_of({"Neg", "Abs", "Relu", "Square", "Invert"}), {x}); break;
      case 1:
      case 2:
      case 3:
        try_call(one_of({"Add", "Sub", "Mul", "Maximum", "FloorDiv"}), {x, broadcastable_with(x)});
        break;
      case 4:
        try_call(one_of({"ReduceSum", "ReduceMax"}), {x}, {{"axes", axis}, {"keepdims", below(2)}});
        break;
      case 5:
      case 6:
        order.resize(1 + below(order.size()));
        try_call(one_of({"ReduceSum", "ReduceMax"}), {x}, {{"axes", order}, {"keepdims", true}});
        if (known_.back().value != before.value) try_call("Sub", {x, known_.back()});
        break;
      case 7:
      case 8:
      case 9: reshape(x); break;
      case 10: try_call("Transpose", {x}, {{"perm", order}}); break;
      case 11:
        if (last > 0) try_call("MatMul", {x, new_weight({last, one_of({3, 12, 32})})});
        break;
      case 12: try_call(one_of({"Cumsum", "Sort"}), {x}, {{"axis", axis}}); break;
      case 13: try_call("Concat", {x, x}, {{"axis", axis}}); break;
      case 14:
        if (channels == 0 || !Shape({shape[2], shape[3]}).is_constant()) break;
        try_call("Conv", {x, new_weight({one_of({4, 32, 64}), channels, 2, 2})},
                 {{"padding", one_of({"same", "valid"})}});
        if (known_.back().value != before.value && below(2) == 0) {
          try_call("MaxPool", {known_.back()}, {{"ksize", {1, 2}}});
        }
        break;
      default: add_control_flow(x);
    }
  }

  std::mt19937_64 random_;
  GraphBuilder g_;
  std::vector<Known> known_;
};

class RandomGraphs : public ::testing::TestWithParam<int> {};

TEST_P(RandomGraphs, KeepTheirAnswer) {
  const char* wanted = std::getenv("OPSMITH_TEST_GRAPHS");
  for (int seed = GetParam(); seed < (wanted != nullptr ? std::stoi(wanted) : 60); seed += 2) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const RandomGraph random(seed);
    EXPECT_TRUE(fuses_rightly(random.graph(), {.sizes = {{{"n", 4}}, {{"n", 1}}, {{"n", 0}}}}))
        << "\n"
        << to_ir(detail::list_graph(random.graph(), infer_shapes(random.graph())), detail::SourceMode::line);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomGraphs, ::testing::Values(0, 1));

}  // namespace
}  // namespace opsmith::testing
