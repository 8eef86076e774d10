#include "opsmith/dsl/ir/call.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "opsmith/base/bits.h"

namespace opsmith::detail {
namespace {

thread_local const NodeScope* current_scope = nullptr;

}  // namespace

Layout layout_passed_on(const Expr& value, const std::vector<Dim>& indices) {
  if (indices.size() != 4) return {};
  for (const Expr& node : post_order({value})) {
    if (node->op != Op::read || tensor_of(node).ori_format() == Format::ND) continue;
    bool keeps_axes = true;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      for (const Dim& index : indices_in(node->operands[axis])) {
        keeps_axes &= index == indices[axis] || std::ranges::count(indices, index) == 0;
      }
    }
    if (keeps_axes) return {tensor_of(node).ori_format(), tensor_of(node).ori_format()};
  }
  return {};
}

Dim if_any_element(const Reach& reach, const Shape& shape) {
  if (!reach.position) return reach.reach;
  Dim any = 1;
  for (const Dim& extent : shape) any = has_index(extent) ? any : min(any, extent);
  return reach.reach * any;
}

DType accumulator_dtype(DType input, DType result) {
  if (is_integer(input) && is_float(result)) return size_of(input) == 1 ? i32 : input == u64 ? u64 : i64;
  return arithmetic_dtype(is_float(input) == is_float(result) && size_of(result) > size_of(input) ? result
                                                                                                  : input);
}

NodeScope::NodeScope(std::string name, std::optional<ImplMode> impl_mode, std::optional<Location> blame)
    : name_(std::move(name)), impl_mode_(impl_mode), blame_(blame), outer_(current_scope) {
  if (outer_ != nullptr && !impl_mode_) impl_mode_ = outer_->impl_mode_;
  // The operators that a built-in one calls are no more the user's concern than their lines are.
  if (outer_ != nullptr && outer_->blame_) std::tie(name_, blame_) = std::tie(outer_->name_, outer_->blame_);
  current_scope = this;
}

NodeScope::~NodeScope() { current_scope = outer_; }

Call::Call(std::string name, Location caller, std::optional<ImplMode> impl_mode)
    : name_(std::move(name)), prefix_(name_ + ": "), location_(caller), impl_mode_(impl_mode) {
  if (current_scope == nullptr) return;
  scope_ = current_scope->name_;
  const bool is_said_already = scope_ == name_ || scope_.ends_with("(" + name_ + ")");
  prefix_ = formatted("{}: {}", scope_, is_said_already ? "" : prefix_);
  location_ = current_scope->blame_.value_or(caller);
  if (!impl_mode_) impl_mode_ = current_scope->impl_mode_;
}

void Call::check_dtype(std::string_view argument, const Tensor& tensor, const Kinds& kinds) const {
  if (!kinds.contains(tensor.dtype())) {
    fail("argument `{}`: got {}, expected {}; convert it with cast_to", argument, tensor, kinds.name);
  }
}

void Call::check_size(const Dim& got, Relation relation, const Dim& expected,
                      const std::function<std::string()>& subject) {
  SizeCheck check{got, relation, expected, {}};
  if (is_proved(check)) return;
  if (is_refuted(check)) fail("{}: {}", subject(), describe_failure(check));
  check.subject = located(subject());
  checks_.push_back(std::move(check));
}

void Call::check_sizes(const std::vector<Dim>& sizes) {
  for (size_t i = 0; i < sizes.size(); ++i) {
    check_size(sizes[i], Relation::at_least, 0,
               [&] { return formatted("sizes {}, entry {}", Shape(sizes), i); });
  }
}

void Call::check_reaches(const Expr& formula, const Shape& shape) {
  for (const Reach& each : reaches_in(formula)) {
    const Tensor& tensor = each.tensor;
    const Dim& extent = tensor.shape()[each.axis];
    const auto subject = [&](const std::string& what) {
      return
          [&, what] { return formatted("`{}` ({}), axis {}, {}", tensor.name(), tensor, each.axis, what); };
    };
    if (each.position) {
      check_size(extent, Relation::at_least, if_any_element(each, shape),
                 subject(formatted("its size for the index {}", *each.position)));
    } else {
      check_size(each.reach, Relation::at_most, extent, subject("the extent of its index"));
    }
  }
}

void Call::check_extents(const Shape& shape) {
  constexpr int most_axes = 64;  // As in NumPy.
  if (shape.rank() > most_axes) fail("got {} axes, expected at most {}", shape.rank(), most_axes);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    check_size(shape[axis], Relation::at_least, 0,
               [&] { return formatted("shape {}, axis {}", shape, axis); });
  }
  blamed([&] { return shape.element_count() * 8; });
}

void Call::check_same_dtype(std::string_view argument, const Tensor& tensor, std::string_view model_name,
                            const Tensor& model) const {
  if (tensor.dtype() == model.dtype()) return;
  fail(
      "argument `{0}`: got {1}, expected the dtype of `{2}`, {3}; nothing is promoted, so use cast_to({0}, "
      "{4})",
      argument, tensor, model_name, model, model.dtype());
}

void Call::check_same_shape(std::string_view argument, const Tensor& tensor, std::string_view model_name,
                            const Tensor& model) {
  const Shape& got = tensor.shape();
  const Shape& expected = model.shape();
  const auto may_agree = [](const Dim& a, const Dim& b) { return !is_refuted({a, Relation::equal, b, {}}); };
  if (!std::ranges::equal(got, expected, may_agree)) {
    std::string advice;
    try {
      const Shape both = broadcast_shape(got, expected);
      advice = both == got ? "" : formatted("broadcast({}, {})", argument, both);
      if (both != expected) {
        advice += formatted("{}broadcast({}, {})", advice.empty() ? "" : " and ", model_name, both);
      }
      advice = "nothing broadcasts by itself, so use " + advice;
    } catch (const Error&) {
      advice = "no broadcast makes them equal";
    }
    fail("argument `{}`: got shape {}, expected that of `{}`, {}; {}", argument, got, model_name, expected,
         advice);
  }
  for (int axis = 0; axis < got.rank(); ++axis) {
    check_size(got[axis], Relation::equal, expected[axis], [&] {
      return formatted("argument `{}` {} against `{}` {}, axis {}", argument, got, model_name, expected,
                       axis);
    });
  }
}

void Call::check_rank(std::string_view argument, const Tensor& tensor, int rank) const {
  if (tensor.rank() != rank) fail("argument `{}`: got {}, expected rank {}", argument, tensor, rank);
}

void Call::check_extent(std::string_view argument, const Tensor& tensor, int axis, const Dim& expected,
                        const std::string& reason) {
  check_size(tensor.shape()[axis], Relation::equal, expected,
             [&] { return formatted("argument `{}` ({}), axis {} ({})", argument, tensor, axis, reason); });
}

void Call::check_count(std::string_view argument, size_t count, int expected, const Tensor& tensor) const {
  if (std::cmp_not_equal(count, expected)) {
    fail("argument `{}`: got {} entries, expected {} for {}", argument, count, expected, tensor);
  }
}

void Call::check_at_least(std::string_view argument, const std::vector<int64_t>& values,
                          int64_t least) const {
  if (std::ranges::any_of(values, [&](int64_t value) { return value < least; })) {
    fail("argument `{}`: got [{}], expected each to be at least {}", argument, joined(values), least);
  }
}

int Call::axis(int64_t axis, int rank) const {
  if (axis < -rank || axis >= rank) {
    fail("got axis {}, expected one in [{}, {}) for rank {}", axis, -rank, rank, rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Expr Call::scalar(std::string_view argument, const Expr& value, DType dtype) const {
  if (!indices_in(value).empty()) {
    fail("argument `{}`: got {}, which uses an index, expected one value for the whole tensor", argument,
         value);
  }
  if (value->is_literal && is_integer(dtype) && std::isfinite(value->value) &&
      value->value != std::trunc(value->value)) {
    fail("argument `{}`: got {} beside {}, expected a whole number; for a float result, use cast_to first",
         argument, value, dtype);
  }
  return cast(value, dtype);
}

Shape Call::broadcast_shape(const Shape& a, const Shape& b) const {
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int back = 1; back <= std::min(a.rank(), b.rank()); ++back) {
    const Dim& x = a[a.rank() - back];
    const Dim& y = b[b.rank() - back];
    const auto is_fixed = [](const Dim& size) { return size.is_constant() && size != 1 && size != -1; };
    if (is_fixed(x) && is_fixed(y) && x != y) {
      fail("got shapes {} and {}, which do not broadcast: axis {} has {} and {}, expected equal sizes or a 1",
           a, b, -back, x, y);
    }
    result[result.rank() - back] = is_fixed(y) ? y : broadcast_dims(x, y);
  }
  return result;
}

Expr Call::broadcast_element(const Tensor& tensor, const std::vector<Dim>& indices) {
  return element(tensor, broadcast_indices(tensor.shape(), indices));
}

std::vector<Dim> Call::broadcast_indices(const Shape& from, const std::vector<Dim>& indices) {
  const Shape to = extents_of(indices);
  if (from.rank() > to.rank()) fail("got shape {}, expected no more axes than {} has", from, to);
  std::vector<Dim> own(indices.end() - from.rank(), indices.end());
  for (int axis = 0; axis < from.rank(); ++axis) {
    const Dim extent = extent_of(own[axis]);
    check_size(from[axis], Relation::equal_or_one, extent,
               [&] { return formatted("shape {} stretched to {}, axis {}", from, to, axis); });
    // The factor is 0 where the size is 1, and otherwise 1.
    if (from[axis] != extent) own[axis] = own[axis] * min(from[axis] / 2, 1);
  }
  return own;
}

Stage Call::stage(DType dtype, const std::vector<Dim>& indices) const {
  return {.name = name_,
          .location = location_,
          .impl_mode = impl_mode_,
          .node = node_,
          .dtype = dtype,
          .shape = extents_of(indices),
          .indices = indices,
          .checks = checks_};
}

Stage Call::copy(const Tensor& tensor) const {
  Stage result = stage(tensor.dtype(), new_indices(tensor.shape()));
  result.body = Map{element(tensor, result.indices)};
  return result;
}

Tensor Call::placeholder(const Shape& shape, DType dtype, const std::string& name, Layout layout) {
  check_extents(shape);
  Stage result = stage(dtype, new_indices(shape));
  result.name = name;
  result.layout = layout;
  return make_tensor(std::move(result));
}

Tensor Call::map(const Shape& shape, const Formula& formula) {
  check_extents(shape);
  const std::vector<Dim> indices = new_indices(shape);
  return map_over(indices, blamed([&] { return formula(indices); }));
}

Tensor Call::map_over(const std::vector<Dim>& indices, const Expr& value) {
  check_reaches(value, extents_of(indices));
  Stage result = stage(value.dtype(), indices);
  result.body = Map{typed(value)};
  result.layout = layout_passed_on(value, indices);
  return make_tensor(std::move(result));
}

Tensor Call::reduce(Op combine, const std::vector<Dim>& indices, const std::vector<Dim>& axes,
                    const Expr& value) {
  check_extents(extents_of(axes));
  if (is_narrow(value.dtype())) {
    fail("got {}, expected {}; convert it with cast_to", value.dtype(), ordered.name);
  }
  const DType accumulator = arithmetic_dtype(value.dtype());
  Stage wide = stage(accumulator, indices);
  wide.layout = layout_passed_on(value, indices);
  if (product_of(extents_of(axes)) == 1) {
    wide.body = Map{Rewriter({axes, std::vector<Dim>(axes.size())})(cast(value, accumulator))};
  } else {
    wide.body = Reduce{combine, axes, cast(value, accumulator)};
  }
  Tensor total = make_tensor(std::move(wide));
  if (accumulator == value.dtype()) return total;
  return map(total.shape(), [&](const auto& i) { return cast(element(total, i), value.dtype()); });
}

Expr Call::assertion(const Tensor& condition, std::string failure) {
  const std::vector<Dim> axes = new_indices(condition.shape(), "k");
  Stage holds = copy(reduce(Op::min, {}, axes, element(condition, axes)));
  holds.is_fence = true;
  holds.failure = std::move(failure);
  return whole_read(make_tensor(std::move(holds)));
}

}  // namespace opsmith::detail
