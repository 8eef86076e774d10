#include "opsmith/dsl/interpreter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "opsmith/base/bits.h"
#include "opsmith/dsl/ir/packing.h"
#include "opsmith/dsl/ir/sampling.h"
#include "opsmith/dsl/ir/semantics.h"
#include "opsmith/dsl/ir/steps.h"

namespace opsmith {

using namespace detail;

namespace {

/// A stage's elements: all of them, or a way to work out one when it is read.
struct Elements {
  std::vector<int64_t> shape;
  std::optional<Array> array = std::nullopt;
  std::function<Number(int64_t)> on_demand = {};
  std::vector<Elements> components = {};  // Of a stage that has several results.

  Number at(int64_t position) const { return array ? array->get(position) : on_demand(position); }
  void set(int64_t position, Number value) const {
    if (array) array->set(position, value);
  }
};
using Arrays = std::unordered_map<const Stage*, Elements>;

/// The values of the sizes, and of the index variables in scope.
class Point {
 public:
  explicit Point(const Sizes& sizes) : sizes_(sizes) {}

  void for_each(std::span<const Dim> indices, const std::function<void()>& visit) {
    if (indices.empty()) {
      visit();
      return;
    }
    const int64_t extent = value_of(extent_of(indices[0]));
    indices_.emplace_back(&as_atom(indices[0])->text, 0);
    for (; indices_.back().second < extent; ++indices_.back().second) for_each(indices.subspan(1), visit);
    indices_.pop_back();
  }

  /// Gives index variables their values for one call.
  void with(std::span<const Dim> indices, std::span<const Number> values,
            const std::function<void()>& visit) {
    for (size_t i = 0; i < indices.size(); ++i) {
      indices_.emplace_back(&as_atom(indices[i])->text, static_cast<int64_t>(values[i]));
    }
    visit();
    indices_.resize(indices_.size() - indices.size());
  }

  /// Stays at a row-major position of a stage, until the next call.
  void move_to(const Stage& stage, const std::vector<int64_t>& shape, int64_t position) {
    indices_.clear();
    for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
      indices_.emplace_back(&as_atom(stage.indices[axis])->text, position % shape[axis]);
    }
  }

  int64_t value_of(const Dim& dim) const {
    return evaluate(dim, [this](const Atom& leaf) {
      for (const auto& [name, value] : indices_) {
        if (*name == leaf.text) return value;
      }
      return size_named(sizes_, leaf.text);
    });
  }

 private:
  const Sizes& sizes_;
  std::vector<std::pair<const std::string*, int64_t>> indices_;
};

/// Evaluates one formula at one point after another.
class Evaluator {
 public:
  Evaluator(const Expr& formula, const Arrays& arrays, const Point& point) : point_(point) {
    std::unordered_map<const ExprNode*, size_t> positions;
    for (const Expr& node : post_order({formula})) {
      positions[node_of(node)] = slots_.size();
      Slot& slot = slots_.emplace_back(Slot{.node = node_of(node)});
      for (const Expr& operand : node->operands) slot.operands.push_back(positions.at(node_of(operand)));
      if (node->op == Op::read) slot.elements = &arrays.at(stage_of(tensor_of(node)));
    }
  }

  Number operator()() {
    for (Slot& slot : slots_) slot.value = value_of(slot);
    return slots_.back().value;
  }

 private:
  struct Slot {
    const ExprNode* node;
    std::vector<size_t> operands;
    const Elements* elements = nullptr;
    Number value = 0;
  };

  Number value_of(const Slot& slot) const {
    const ExprNode& node = *slot.node;
    const auto operand = [&](size_t i) { return slots_[slot.operands[i]].value; };
    switch (node.op) {
      case Op::constant: return node.value;
      case Op::size: return static_cast<Number>(point_.value_of(node.size));
      case Op::read: return load(slot);
      case Op::look_up: return node.table->at(static_cast<size_t>(operand(0)));
      case Op::cast: return apply_cast(operand(0), node.operands[0].dtype(), node.dtype);
      case Op::bitcast: return from_bits(to_bits(operand(0), node.operands[0].dtype()), node.dtype);
      case Op::select: return operand(operand(0) != 0 ? 1 : 2);
      default:
        return apply(node.op, node.operands[0].dtype(), operand(0),
                     operand(slot.operands.size() > 1 ? 1 : 0));
    }
  }

  Number load(const Slot& slot) const {
    if (slot.node->may_be_empty && std::ranges::count(slot.elements->shape, 0) > 0) return 0;
    int64_t position = 0;
    for (size_t axis = 0; axis < slot.operands.size(); ++axis) {
      const auto index = static_cast<int64_t>(static_cast<double>(slots_[slot.operands[axis]].value));
      const int64_t extent = slot.elements->shape[axis];
      if (index < 0 || index >= extent) {
        throw InternalError(
            formatted("a read of index {} of axis {} of {}", index, axis, Shape(slot.elements->shape)));
      }
      position = (position * extent) + index;
    }
    return slot.elements->at(position);
  }

  const Point& point_;
  std::vector<Slot> slots_;
};

/// Sums and products of floats are rounded only at the end.
Number accumulated(Op op, DType dtype, Number total, Number term) {
  if (!is_float(dtype) || (op != Op::add && op != Op::multiply)) return apply(op, dtype, total, term);
  return op == Op::add ? total + term : total * term;
}

std::vector<size_t> boxes_kept(const std::vector<float>& edges, const std::vector<float>& scores,
                               float most_overlap, float least_score) {
  std::vector<size_t> boxes;
  for (size_t box = 0; box < scores.size(); ++box) {
    if (!std::isnan(scores[box]) && !(scores[box] <= least_score)) boxes.push_back(box);
  }
  std::ranges::stable_sort(boxes, std::greater(), [&](size_t box) { return scores[box]; });
  std::vector<size_t> kept;
  for (const size_t box : boxes) {
    const auto overlaps = [&](size_t other) {
      const float* a = &edges[4 * box];
      const float* b = &edges[4 * other];
      const auto common = [&](int i) {
        return std::max(std::min(a[i + 2], b[i + 2]) - std::max(a[i], b[i]), 0.0F);
      };
      const auto area = [](const float* e) { return (e[2] - e[0]) * (e[3] - e[1]); };
      const float shared = common(0) * common(1);
      return shared / (area(a) + area(b) - shared) > most_overlap;
    };
    if (std::ranges::none_of(kept, overlaps)) kept.push_back(box);
  }
  return kept;
}

/// Works out a stage that has elements, with a call for each kind of body.
class StageEvaluator {
 public:
  StageEvaluator(const Stage& stage, const Arrays& arrays, const Sizes& sizes, Array result)
      : stage_(stage),
        arrays_(arrays),
        result_(std::move(result)),
        point_(sizes),
        value_(stage.formulas()[0], arrays, point_) {}

  void operator()(const auto& /*other*/) {}

  void operator()(const Map& /*body*/) { fill(std::ref(value_)); }

  void operator()(const Reduce& reduce) {
    fill([&] { return total_of(reduce); });
  }

  /// One element of a map or a reduction.
  Number element(const std::vector<int64_t>& shape, int64_t position) {
    const auto [known, is_new] = elements_.try_emplace(position);
    if (!is_new) return known->second;
    point_.move_to(stage_, shape, position);
    return known->second = convert(stage_.reduction() != nullptr ? total_of(*stage_.reduction()) : value_(),
                                   stage_.dtype);
  }

  void operator()(const Scan& scan) {
    std::vector<Dim> others = stage_.indices;
    others.erase(others.begin() + scan.axis);
    const Dim offset = flatten(stage_.indices, stage_.shape);
    point_.for_each(others, [&] {
      Number total = identity_of(scan.combine, stage_.dtype);
      point_.for_each({&stage_.indices[scan.axis], 1}, [&] {
        result_.set(point_.value_of(offset), total = with_next_term(scan.combine, total));
      });
    });
  }

  void operator()(const Scatter& scatter) {
    fill(Evaluator(scatter.initial, arrays_, point_));
    std::vector<Evaluator> positions;
    positions.reserve(scatter.positions.size());
    for (const Expr& position : scatter.positions) positions.emplace_back(position, arrays_, point_);
    point_.for_each(scatter.axes, [&] {
      int64_t offset = 0;
      for (size_t axis = 0; axis < result_.shape().size(); ++axis) {
        const auto position = static_cast<int64_t>(axis < positions.size() ? positions[axis]() : 0);
        if (position < 0 || position >= result_.shape()[axis]) return;
        offset = (offset * result_.shape()[axis]) + position;
      }
      point_.for_each(std::span(stage_.indices).subspan(positions.size()), [&] {
        result_.set(offset, scatter.combine
                                ? apply(*scatter.combine, stage_.dtype, result_.get(offset), value_())
                                : value_());
        ++offset;
      });
    });
  }

  void operator()(const Sort& sort) {
    int64_t offset = 0;
    point_.for_each(std::span(stage_.indices).first(stage_.indices.size() - 1), [&] {
      std::vector<std::pair<std::vector<Number>, size_t>> row;
      point_.for_each(std::span(sort.axes).first(1), [&] {
        std::vector<Number>& key = row.emplace_back(std::vector<Number>(), row.size()).first;
        point_.for_each(std::span(sort.axes).subspan(1), [&] { key.push_back(value_()); });
      });
      std::ranges::sort(row);
      for (int64_t i = 0; i < result_.shape().back(); ++i) result_.set(offset++, row[i].second);
    });
  }

  void operator()(const Suppress& suppress) {
    const std::span axes(suppress.axes);
    const auto floats_of = [&](const Expr& formula, std::span<const Dim> over) {
      Evaluator value(formula, arrays_, point_);
      std::vector<float> all;
      point_.for_each(over, [&] { all.push_back(static_cast<float>(value())); });
      return all;
    };
    const std::vector<float> limits = floats_of(suppress.limit, axes.last(1));
    int64_t offset = 0;
    point_.for_each(std::span(stage_.indices).first(2), [&] {
      const std::vector<size_t> kept =
          boxes_kept(floats_of(suppress.edge, axes.first(2)), floats_of(suppress.value, axes.first(1)),
                     limits[0], limits[1]);
      for (int64_t i = 0; i < result_.shape().back(); ++i) {
        result_.set(offset++, i < std::ssize(kept) ? static_cast<Number>(kept[i]) : -1);
      }
    });
  }

  void operator()(const Join& join) {
    int64_t start = 0;
    for (size_t piece = 0; piece < join.pieces.size(); ++piece) {
      std::vector<Dim> indices = stage_.indices;
      indices[join.axis] = join.axes[piece];
      std::vector<Dim> place = indices;
      place[join.axis] = start + join.axes[piece];
      const Dim offset = flatten(place, stage_.shape);
      Evaluator value(join.pieces[piece], arrays_, point_);
      point_.for_each(indices, [&] { result_.set(point_.value_of(offset), value()); });
      start += point_.value_of(extent_of(join.axes[piece]));
    }
  }

 private:
  Number total_of(const Reduce& reduce) {
    Number total = identity_of(reduce.combine, stage_.dtype);
    point_.for_each(reduce.axes, [&] { total = with_next_term(reduce.combine, total); });
    return total;
  }

  void fill(const std::function<Number()>& element) {
    int64_t offset = 0;
    point_.for_each(stage_.indices, [&] { result_.set(offset++, element()); });
  }

  Number with_next_term(Op op, Number total) { return accumulated(op, stage_.dtype, total, value_()); }

  const Stage& stage_;
  const Arrays& arrays_;
  Array result_;
  Point point_;
  Evaluator value_;
  std::unordered_map<int64_t, Number> elements_;
};

/// Works out one tuple of a `GeneralReduce` at a time, with its terms in order.
class TupleEvaluator {
 public:
  TupleEvaluator(const Stage& stage, const Arrays& arrays, const Sizes& sizes)
      : stage_(stage),
        reduce_(*stage.as<GeneralReduce>()),
        shape_(stage.shape.evaluate(sizes)),
        point_(sizes) {
    for (const Expr& term : reduce_.terms) terms_.emplace_back(term, arrays, point_);
    for (const CheckedIndex& loaded : reduce_.loaded) bounds_.emplace_back(loaded.value, arrays, point_);
    if (!reduce_.combiner) return;
    for (size_t i = 0; i < terms_.size(); ++i) {
      arguments_[stage_of(tensor_of(reduce_.combiner->earlier[i]))].on_demand = [this, i](int64_t) {
        return totals_[i];
      };
      arguments_[stage_of(tensor_of(reduce_.combiner->later[i]))].on_demand = [this, i](int64_t) {
        return later_[i];
      };
    }
    for (const Expr& result : reduce_.combiner->results) combined_.emplace_back(result, arguments_, point_);
  }

  const std::vector<Number>& at(int64_t position) {
    if (std::exchange(position_, position) == position) return totals_;
    totals_ = {identity_of(reduce_.combine, stage_.dtype)};
    if (reduce_.combiner) {
      totals_.clear();
      for (const Expr& identity : reduce_.combiner->identity) totals_.push_back(identity->value);
    }
    point_.move_to(stage_, shape_, position);
    point_.with(stage_.loaded_indices(), values_of(bounds_), [&] {
      point_.for_each(reduce_.axes, [&] {
        later_ = values_of(terms_);
        totals_ = reduce_.combiner
                      ? values_of(combined_)
                      : std::vector{accumulated(reduce_.combine, stage_.dtype, totals_[0], later_[0])};
      });
    });
    return totals_;
  }

 private:
  static std::vector<Number> values_of(std::vector<Evaluator>& evaluators) {
    std::vector<Number> values(evaluators.size());
    std::ranges::transform(evaluators, values.begin(), [](Evaluator& each) { return each(); });
    return values;
  }

  const Stage& stage_;
  const GeneralReduce& reduce_;
  std::vector<int64_t> shape_;
  Point point_;
  Arrays arguments_;
  std::vector<Evaluator> terms_;
  std::vector<Evaluator> bounds_;
  std::vector<Evaluator> combined_;
  int64_t position_ = -1;
  std::vector<Number> totals_;
  std::vector<Number> later_;
};

Elements evaluate_tuples(const Stage& stage, const Arrays& arrays, const Sizes& sizes, bool is_on_demand) {
  Elements all{stage.shape.evaluate(sizes)};
  const auto evaluator = std::make_shared<TupleEvaluator>(stage, arrays, sizes);
  for (const Expr& term : stage.as<GeneralReduce>()->terms) {
    const size_t i = all.components.size();
    const DType dtype = term.dtype();
    const auto total = [=](int64_t position) { return convert(evaluator->at(position)[i], dtype); };
    all.components.push_back(is_on_demand ? Elements{all.shape, std::nullopt, total}
                                          : Elements{all.shape, Array(dtype, all.shape)});
  }
  for (int64_t position = 0; !is_on_demand && position < stage.shape.element_count().evaluate(sizes);
       ++position) {
    for (size_t i = 0; i < all.components.size(); ++i) {
      all.components[i].set(position, evaluator->at(position)[i]);
    }
  }
  return all;
}

Elements evaluate_stage(const Tensor& tensor, Arrays& arrays, const Sizes& sizes, bool is_on_demand);

Elements evaluate_steps(const Tensor& tensor, Arrays& arrays, const Sizes& sizes) {
  const Recurrence& loop = *tensor->as<Recurrence>();
  const auto elements_of = [&](const Expr& read) -> Elements& { return arrays[stage_of(tensor_of(read))]; };
  std::vector<Tensor> step = stages_of({tensor});
  const Steps steps(step);
  std::erase_if(step, [&](const Tensor& stage) {
    return !steps.is_in_step_of(tensor, stage) || stage->as<Carried>() != nullptr;
  });

  const int64_t length = extent_of(loop.axes[0]).evaluate(sizes);
  Elements all;
  for (const Expr& first : loop.first) all.components.push_back(elements_of(first));
  std::vector<std::vector<Elements>> emitted(loop.emitted.size(), std::vector<Elements>(length));
  for (int64_t count = 0; count < length; ++count) {
    const int64_t position = loop.is_reversed ? length - 1 - count : count;
    elements_of(loop.position) = {{}, Array::of(i64, {}, {static_cast<Number>(position)})};
    for (size_t i = 0; i < loop.current.size(); ++i) elements_of(loop.current[i]) = all.components[i];
    for (const Tensor& stage : step) {
      Elements made = evaluate_stage(stage, arrays, sizes, /*is_on_demand=*/false);
      arrays[stage_of(stage)] = std::move(made);
    }
    for (size_t i = 0; i < loop.next.size(); ++i) all.components[i] = elements_of(loop.next[i]);
    for (size_t i = 0; i < emitted.size(); ++i) emitted[i][position] = elements_of(loop.emitted[i]);
  }
  for (std::vector<Elements>& rows : emitted) all.components.push_back({.components = std::move(rows)});
  return all;
}

Elements evaluate_component(const Stage& stage, const Arrays& arrays, const std::vector<int64_t>& shape) {
  const auto& [value, number, axis] = *stage.as<Component>();
  const Elements& own = arrays.at(stage_of(tensor_of(value))).components[number];
  const auto* loop = tensor_of(value)->as<Recurrence>();
  if (loop == nullptr || number < loop->first.size()) return own;
  const Array stacked(stage.dtype, shape);
  const int64_t run = product_of({shape.begin() + axis + 1, shape.end()}).evaluate();
  for (int64_t i = 0; i < stacked.size(); ++i) {
    stacked.set(i, own.components[i / run % shape[axis]].at((i / run / shape[axis] * run) + (i % run)));
  }
  return {shape, stacked};
}

Elements evaluate_stage(const Tensor& tensor, Arrays& arrays, const Sizes& sizes, bool is_on_demand) {
  const Stage& stage = *stage_of(tensor);
  const std::vector<int64_t> shape = stage.shape.evaluate(sizes);
  if (const auto* table = stage.as<Table>()) return {shape, table->elements.clone()};
  if (stage.as<GeneralReduce>() != nullptr) return evaluate_tuples(stage, arrays, sizes, is_on_demand);
  if (stage.as<Recurrence>() != nullptr) return evaluate_steps(tensor, arrays, sizes);
  if (stage.as<Component>() != nullptr) return evaluate_component(stage, arrays, shape);
  if (is_on_demand && (stage.as<Map>() != nullptr || stage.reduction() != nullptr)) {
    const auto evaluator = std::make_shared<StageEvaluator>(stage, arrays, sizes, Array(stage.dtype, {0}));
    return {shape, std::nullopt, [=](int64_t position) { return evaluator->element(shape, position); }};
  }
  const Array result(stage.dtype, shape);
  if (result.size() > 0) std::visit(StageEvaluator(stage, arrays, sizes, result), stage.body);
  return {shape, result};
}

Array gathered(const Elements& elements, DType dtype, const Sampling& sampling) {
  if (!sampling && elements.array) return *elements.array;
  std::vector<Number> values;
  for (const int64_t position : sampling(elements.shape)) values.push_back(elements.at(position));
  return Array::of(dtype, {std::ssize(values)}, values);
}

std::vector<Array> evaluate_stages(const std::vector<Tensor>& logical_results, const std::vector<Feed>& feeds,
                                   const Sizes& given, const Sampling& sampling = {}) {
  std::vector<Tensor> tensors;
  for (const auto& [tensor, array] : feeds) {
    if (!tensor->is_placeholder()) {
      fail("got a feed for the result of {} ({}), expected a placeholder", tensor.name(), tensor.location());
    }
    tensors.push_back(tensor);
  }
  tensors.insert(tensors.end(), logical_results.begin(), logical_results.end());
  tensors = apply_layouts(tensors, feeds.size());
  const std::vector<Tensor> results(tensors.begin() + std::ssize(feeds), tensors.end());

  Arrays arrays;
  std::vector<TypedArray> typed;
  for (size_t i = 0; i < feeds.size(); ++i) {
    typed.push_back({tensors[i].name(), tensors[i].dtype(), &tensors[i].shape(), &feeds[i].array});
    arrays.insert_or_assign(stage_of(tensors[i]), Elements{feeds[i].array.shape(), feeds[i].array});
  }

  check_steps_are_closed(results);
  const std::vector<Tensor> stages = stages_of(results);
  const Steps steps(stages);
  std::unordered_map<const Stage*, const Stage*> last_reader;
  for (const Tensor& tensor : stages) {
    if (tensor->is_placeholder() && !arrays.contains(stage_of(tensor))) {
      fail("got no feed for the placeholder `{}` ({}), expected an array of {}", tensor.name(),
           tensor.location(), tensor);
    }
    for (const Expr& read : reads_of(tensor)) last_reader[stage_of(tensor_of(read))] = stage_of(tensor);
  }
  for (const Tensor& result : results) last_reader[stage_of(result)] = nullptr;
  for (const Tensor& tensor : stages) {
    if (!steps.is_in_a_step(tensor)) continue;
    for (const Expr& read : reads_of(tensor)) last_reader[stage_of(tensor_of(read))] = nullptr;
  }

  const Sizes sizes = bind_sizes(typed, given);
  for (const Tensor& tensor : stages) {
    for (const SizeCheck& check : tensor->checks) enforce(check, sizes);
    if (tensor->is_placeholder() || steps.is_in_a_step(tensor)) continue;
    const Elements result = evaluate_stage(tensor, arrays, sizes, sampling != nullptr);
    if (const std::optional<std::string>& failure = tensor->failure; failure && result.at(0) == 0) {
      throw Error(*failure);
    }
    arrays.emplace(stage_of(tensor), result);
    if (sampling) continue;
    for (const Expr& read : reads_of(tensor)) {
      if (last_reader[stage_of(tensor_of(read))] == stage_of(tensor)) arrays.erase(stage_of(tensor_of(read)));
    }
  }
  std::vector<Array> values;
  values.reserve(results.size());
  for (const Tensor& result : results) {
    values.push_back(gathered(arrays.at(stage_of(result)), result.dtype(), sampling));
  }
  return values;
}

}  // namespace

std::vector<Array> detail::interpret_some(const std::vector<Tensor>& results, const std::vector<Feed>& feeds,
                                          const Sizes& sizes, const Sampling& sampling) {
  return evaluate_stages(results, feeds, sizes, sampling);
}

std::vector<Array> interpret(const std::vector<Tensor>& results, const std::vector<Feed>& feeds,
                             const Sizes& sizes, Location caller) {
  std::vector<Array> arrays =
      Call("interpret", caller).blamed([&] { return evaluate_stages(results, feeds, sizes); });
  // A feed may only be lent, and a scan of no steps hands it back.
  for (Array& array : arrays) {
    if (std::ranges::any_of(feeds, [&](const Feed& feed) { return feed.array.bytes() == array.bytes(); })) {
      array = array.clone();
    }
  }
  return arrays;
}

std::vector<Array> interpret(std::initializer_list<Tensor> results, const std::vector<Feed>& feeds,
                             const Sizes& sizes, Location caller) {
  return interpret(std::vector(results), feeds, sizes, caller);
}

Array interpret(const Tensor& result, const std::vector<Feed>& feeds, const Sizes& sizes, Location caller) {
  return interpret({result}, feeds, sizes, caller)[0];
}

}  // namespace opsmith
