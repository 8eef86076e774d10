#include "opsmith/dsl/interpreter.h"

#include <algorithm>

#include "opsmith/base/bits.h"
#include "opsmith/dsl/call.h"
#include "opsmith/dsl/semantics.h"

namespace opsmith {

using namespace detail;

namespace {

using Arrays = std::unordered_map<const Stage*, Array>;

/// Evaluates one stage's formula at one point after another.
class StageEvaluator {
 public:
  StageEvaluator(const Stage& stage, const Arrays& arrays, const Sizes& sizes)
      : stage_(stage), sizes_(sizes) {
    std::unordered_map<const ExprNode*, size_t> positions;
    for (const Expr& node : post_order({stage.value()})) {
      positions[node_of(node)] = slots_.size();
      Slot& slot = slots_.emplace_back(Slot{.node = node_of(node)});
      for (const Expr& operand : node->operands) slot.operands.push_back(positions.at(node_of(operand)));
      if (node->op == Op::read) slot.array = &arrays.at(stage_of(tensor_of(node)));
    }
  }

  Array run() {
    Array result(stage_.dtype, stage_.shape.evaluate(sizes_));
    int64_t position = 0;
    if (result.size() > 0) for_each_point(stage_.indices, [&] { result.set(position++, element()); });
    return result;
  }

 private:
  struct Slot {
    const ExprNode* node;
    std::vector<size_t> operands;
    const Array* array = nullptr;
    Number value = 0;
  };

  void for_each_point(std::span<const Dim> indices, const std::function<void()>& visit) {
    if (indices.empty()) {
      visit();
      return;
    }
    const int64_t extent = value_of(extent_of(indices[0]));
    point_.emplace_back(&as_atom(indices[0])->text, 0);
    for (; point_.back().second < extent; ++point_.back().second) for_each_point(indices.subspan(1), visit);
    point_.pop_back();
  }

  Number element() {
    const Reduce* reduce = stage_.reduction();
    if (reduce == nullptr) return formula();
    const Op op = reduce->combine;
    Number total = identity_of(op, stage_.dtype);
    for_each_point(reduce->axes, [&] {
      const Number term = formula();
      if (is_float(stage_.dtype) && (op == Op::add || op == Op::multiply)) {
        total = op == Op::add ? total + term : total * term;
      } else {
        total = apply(op, stage_.dtype, total, term);
      }
    });
    return total;
  }

  Number formula() {
    for (Slot& slot : slots_) slot.value = value_of(slot);
    return slots_.back().value;
  }

  Number value_of(const Slot& slot) const {
    const ExprNode& node = *slot.node;
    const auto operand = [&](size_t i) { return slots_[slot.operands[i]].value; };
    switch (node.op) {
      case Op::constant: return node.value;
      case Op::size: return static_cast<Number>(value_of(node.size));
      case Op::read: return load(slot);
      case Op::cast: return apply_cast(operand(0), node.operands[0].dtype(), node.dtype);
      case Op::bitcast: return from_bits(to_bits(operand(0), node.operands[0].dtype()), node.dtype);
      case Op::select: return operand(operand(0) != 0 ? 1 : 2);
      default: return apply(node.op, node.operands[0].dtype(), operand(0), operand(slot.operands.size() - 1));
    }
  }

  Number load(const Slot& slot) const {
    if (slot.node->may_be_empty && slot.array->size() == 0) return 0;
    int64_t position = 0;
    for (size_t axis = 0; axis < slot.operands.size(); ++axis) {
      const auto index = static_cast<int64_t>(static_cast<double>(slots_[slot.operands[axis]].value));
      const int64_t extent = slot.array->shape()[axis];
      if (index < 0 || index >= extent) {
        throw InternalError(
            formatted("{} read index {} of axis {} of {}", stage_.name, index, axis, *slot.array));
      }
      position = (position * extent) + index;
    }
    return slot.array->get(position);
  }

  int64_t value_of(const Dim& dim) const {
    return evaluate(dim, [this](const Atom& leaf) {
      for (const auto& [name, value] : point_) {
        if (*name == leaf.text) return value;
      }
      return size_named(sizes_, leaf.text);
    });
  }

  const Stage& stage_;
  const Sizes& sizes_;
  std::vector<Slot> slots_;
  std::vector<std::pair<const std::string*, int64_t>> point_;
};

std::vector<Array> evaluate_stages(const std::vector<Tensor>& results, const std::vector<Feed>& feeds,
                                   const Sizes& given) {
  Arrays arrays;
  std::vector<TypedArray> typed;
  for (const auto& [tensor, array] : feeds) {
    if (!tensor->is_placeholder()) {
      fail("got a feed for the result of {} ({}), expected a placeholder", tensor.name(), tensor.location());
    }
    typed.push_back({tensor.name(), tensor.dtype(), &tensor.shape(), &array});
    arrays.insert_or_assign(stage_of(tensor), array);
  }
  const std::vector<Tensor> stages = stages_of(results);
  std::unordered_map<const Stage*, const Stage*> last_reader;
  for (const Tensor& tensor : stages) {
    if (tensor->is_placeholder() && !arrays.contains(stage_of(tensor))) {
      fail("got no feed for the placeholder `{}` ({}), expected an array of {}", tensor.name(),
           tensor.location(), tensor);
    }
    for (const Expr& read : reads_of(tensor)) last_reader[stage_of(tensor_of(read))] = stage_of(tensor);
  }
  for (const Tensor& result : results) last_reader[stage_of(result)] = nullptr;

  const Sizes sizes = bind_sizes(typed, given);
  for (const Tensor& tensor : stages) {
    for (const SizeCheck& check : tensor->checks) enforce(check, sizes);
    if (tensor->is_placeholder()) continue;
    arrays.emplace(stage_of(tensor), StageEvaluator(*stage_of(tensor), arrays, sizes).run());
    for (const Expr& read : reads_of(tensor)) {
      if (last_reader[stage_of(tensor_of(read))] == stage_of(tensor)) arrays.erase(stage_of(tensor_of(read)));
    }
  }
  std::vector<Array> values;
  values.reserve(results.size());
  for (const Tensor& result : results) values.push_back(arrays.at(stage_of(result)));
  return values;
}

}  // namespace

std::vector<Array> interpret(const std::vector<Tensor>& results, const std::vector<Feed>& feeds,
                             const Sizes& sizes, Location caller) {
  return Call("interpret", caller).blamed([&] { return evaluate_stages(results, feeds, sizes); });
}

std::vector<Array> interpret(std::initializer_list<Tensor> results, const std::vector<Feed>& feeds,
                             const Sizes& sizes, Location caller) {
  return interpret(std::vector(results), feeds, sizes, caller);
}

Array interpret(const Tensor& result, const std::vector<Feed>& feeds, const Sizes& sizes, Location caller) {
  return interpret({result}, feeds, sizes, caller)[0];
}

}  // namespace opsmith
