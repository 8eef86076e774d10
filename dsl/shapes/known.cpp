// Shape arithmetic is folded by evaluating an operator's own formula on what is known of its inputs. For x of
// f32[n, 12]:
//
//   Shape(x) = [n, 12]    Gather(that, 0) = n    Concat(n, [3, 4]) = [n, 3, 4]
//
// So a Reshape to that has its type at compile time, and none of the three needs a kernel.

#include "opsmith/dsl/shapes/known.h"

#include <algorithm>
#include <set>

#include "opsmith/dsl/ir/call.h"
#include "opsmith/dsl/shapes/size_folding.h"

namespace opsmith::detail {
namespace {

using Known = std::unordered_map<const Stage*, SharedContents>;
using Element = std::optional<Expr>;

// Beyond these, a tensor is no shape arithmetic, and a kernel does better.
constexpr int64_t most_points = 64;
constexpr int64_t most_floats = 16;
constexpr size_t most_nodes = 32;
constexpr size_t most_size_text = 600;

bool has_at_most(const Shape& shape, int64_t count) {
  return shape.is_constant() && proves_at_most(shape.element_count(), count);
}

/// Calls `visit` for each value of the indices, on top of those of `outer`.
void for_each_point(const std::vector<Dim>& indices, const Substitution& outer,
                    const std::function<void(const Substitution&)>& visit) {
  const Shape extents = extents_of(indices);
  for (int64_t position = 0; position < extents.element_count().evaluate(); ++position) {
    Substitution point = outer;
    const std::vector<Dim> values = unflatten(position, extents);
    for (size_t i = 0; i < indices.size(); ++i) point.set(indices[i], values[i]);
    visit(point);
  }
}

/// Works out what it can of one stage, with a call for each kind of body.
class SymbolicEvaluator {
 public:
  SymbolicEvaluator(const Stage& stage, const Known& known) : stage_(stage), known_(known) {}

  Element evaluate(const Expr& formula, const Substitution& point) const {
    return if_simple(Rewriter(point, [&](const Expr& node) {
      return node->op == Op::read ? load(node).value_or(node) : folded(node);
    })(formula));
  }

  Contents operator()(const Map& map) const {
    return each_element([&](const Substitution& point) { return evaluate(map.value, point); });
  }

  Contents operator()(const Reduce& reduce) const {
    return each_element([&](const Substitution& outer) {
      Element total = constant(identity_of(reduce.combine, stage_.dtype), stage_.dtype);
      for_each_point(reduce.axes, outer, [&](const Substitution& point) {
        total = combined(reduce.combine, total, evaluate(reduce.value, point));
      });
      return total;
    });
  }

  Contents operator()(const Scan& scan) const {
    Contents contents = (*this)(Map{scan.value});
    const int64_t stride = product_of({stage_.shape.begin() + scan.axis + 1, stage_.shape.end()}).evaluate();
    std::vector<Element>& totals = contents.elements;
    for (int64_t i = 0; i < std::ssize(totals); ++i) {
      if (i / stride % stage_.shape[scan.axis].evaluate() == 0) continue;
      totals[i] = combined(scan.combine, totals[i - stride], totals[i]);
    }
    return contents;
  }

  Contents operator()(const Join& join) const {
    return each_element([&](Substitution point) {
      Dim along = point(stage_.indices[join.axis]);
      size_t piece = 0;
      while (proves_at_most(extent_of(join.axes[piece]), along)) {
        along = along - extent_of(join.axes[piece++]);
      }
      point.set(join.axes[piece], along);
      return evaluate(join.pieces[piece], point);
    });
  }

  Contents operator()(const Scatter& scatter) const {
    return each_element([&](const Substitution& outer) {
      Element value = evaluate(scatter.initial, outer);
      for_each_point(scatter.axes, outer, [&](const Substitution& point) {
        Expr lands_here = true;
        for (size_t i = 0; i < scatter.positions.size(); ++i) {
          lands_here = lands_here && scatter.positions[i] == stage_.indices[i];
        }
        const Element lands = evaluate(lands_here, point);
        if (!lands || (*lands)->op != Op::constant) {
          value.reset();
        } else if ((*lands)->value != 0) {
          const Element update = evaluate(scatter.value, point);
          value = scatter.combine ? combined(*scatter.combine, value, update) : update;
        }
      });
      return value;
    });
  }

  Contents operator()(const auto& /*other*/) const { return {}; }

 private:
  static Element if_simple(const Expr& formula) {
    const std::vector<Expr> nodes = post_order({formula});
    const auto is_intricate = [](const Expr& node) {
      return node->op == Op::read || (node->op == Op::size && to_string(node->size).size() > most_size_text);
    };
    return nodes.size() > most_nodes || std::ranges::any_of(nodes, is_intricate) ? Element() : formula;
  }

  /// Float sums are left to the interpreter, which rounds them once.
  Element combined(Op op, const Element& a, const Element& b) const {
    if (!a || !b || (is_float(stage_.dtype) && op != Op::min && op != Op::max)) return std::nullopt;
    return if_simple(folded(make(op, {*a, *b})));
  }

  Element load(const Expr& read) const {
    const Tensor& tensor = tensor_of(read);
    const SharedContents& contents = known_.at(stage_of(tensor));
    if (!contents) return std::nullopt;
    int64_t position = 0;
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const Expr& index = read->operands[axis];
      const int64_t extent = tensor.shape()[axis].evaluate();
      if (index->op != Op::constant || index->value < 0 || index->value >= extent) return std::nullopt;
      position = (position * extent) + static_cast<int64_t>(index->value);
    }
    return contents->elements[position];
  }

  Contents each_element(const std::function<Element(const Substitution&)>& element) const {
    Contents contents;
    for_each_point(stage_.indices, {},
                   [&](const auto& point) { contents.elements.push_back(element(point)); });
    return contents;
  }

  const Stage& stage_;
  const Known& known_;
};

SharedContents evaluate_symbolically(const Tensor& stage, const Known& known) {
  if (stage.shape().is_constant() && stage.shape().element_count() == 0) return std::make_shared<Contents>();
  if (const auto* input = stage->as<Placeholder>()) return input->contents;
  if (const auto* table = stage->as<Table>()) return contents_of(table->elements);
  if (!has_at_most(stage.shape(), is_float(stage.dtype()) ? most_floats : most_points) ||
      !has_at_most(extents_of(stage->inner_axes()), most_points)) {
    return nullptr;
  }
  const SymbolicEvaluator evaluator(*stage_of(stage), known);
  try {
    for (const Expr& requirement : stage->requirements) {
      const Element assertion = evaluator.evaluate(requirement, {});
      if (!assertion || (*assertion)->op != Op::constant || (*assertion)->value == 0) return nullptr;
    }
    Contents contents = std::visit(evaluator, stage->body);
    if (std::ranges::none_of(contents.elements, &Element::has_value)) return nullptr;
    return std::make_shared<const Contents>(std::move(contents));
  } catch (const Error&) {
    return nullptr;  // The algebra overflowed, where a kernel wraps.
  }
}

}  // namespace

bool Contents::is_complete() const { return std::ranges::all_of(elements, &Element::has_value); }

std::vector<std::string> Contents::symbols() const {
  std::set<std::string> names;
  for (const Element& element : elements) {
    if (!element || (*element)->op == Op::constant) continue;
    for (const Expr& node : post_order({*element})) {
      for (const std::string& name : node->size.symbols()) names.insert(name);
    }
  }
  return {names.begin(), names.end()};
}

std::optional<Dim> Contents::dim_at(size_t position) const {
  const Element& element = elements[position];
  return element ? as_size_exactly(*element) : std::nullopt;
}

std::optional<Array> Contents::as_array(DType dtype, const Shape& shape) const {
  std::vector<Number> values;
  for (const Element& element : elements) {
    if (!element || (*element)->op != Op::constant) return std::nullopt;
    values.push_back((*element)->value);
  }
  return Array::of(dtype, shape.evaluate(), values);
}

Tensor Contents::as_tensor(DType dtype, const Shape& shape) const {
  return Call("sizes", Location::unknown()).map(shape, [&](const std::vector<Dim>& indices) {
    Expr value = constant(0, dtype);
    for (size_t i = elements.size(); i-- > 0;) {
      value = select(Expr(flatten(indices, shape)) <= Dim(i), elements[i].value_or(value), value);
    }
    return value;
  });
}

bool is_small(DType dtype, const Shape& shape) {
  return has_at_most(shape, is_float(dtype) ? most_floats : most_known_elements);
}

SharedContents contents_of(const Array& array) {
  if (!is_small(array.dtype(), array.shape())) return nullptr;
  Contents contents;
  for (int64_t i = 0; i < array.size(); ++i) {
    contents.elements.emplace_back(constant(array.get(i), array.dtype()));
  }
  return std::make_shared<const Contents>(std::move(contents));
}

SharedContents contents_of(const Tensor& tensor) {
  if (!is_small(tensor.dtype(), tensor.shape()) || !tensor->layout.is_plain()) return nullptr;
  Known known;
  for (const Tensor& stage : stages_of({tensor})) {
    known[stage_of(stage)] = evaluate_symbolically(stage, known);
  }
  return known.at(stage_of(tensor));
}

}  // namespace opsmith::detail
