#include "opsmith/dsl/tensor.h"

#include <algorithm>

#include "opsmith/dsl/ir/axis_ranges.h"
#include "opsmith/dsl/ir/broadcasting.h"
#include "opsmith/dsl/ir/call.h"

namespace opsmith {

using namespace detail;

namespace {

/// Within bounds that no axis reaches, and that leave the algebra room.
std::optional<int64_t> constant_position(const Expr& index) {
  constexpr Number farthest = 0x1p60;
  if (index->index_use != IndexUse::none) return std::nullopt;
  const std::optional<Number> value = index->op == Op::constant ? std::optional(index->value)
                                      : index->op == Op::size ? std::optional<Number>(index->size.constant())
                                                              : std::nullopt;
  return value ? std::optional(static_cast<int64_t>(std::clamp(*value, -farthest, farthest))) : std::nullopt;
}

}  // namespace

Tensor detail::broadcasting(const char* name, const Operand& a, const Operand& b, Arithmetic apply) {
  Call call(name, a.location());
  const Tensor& model = a.tensor() != nullptr ? *a.tensor() : *b.tensor();
  Shape shape = model.shape();
  if (a.tensor() != nullptr && b.tensor() != nullptr) {
    call.check_same_dtype("right", *b.tensor(), "left", *a.tensor());
    shape = call.broadcast_shape(a.tensor()->shape(), b.tensor()->shape());
  }
  return call.map(shape, [&](const std::vector<Dim>& indices) {
    const auto value_of = [&](const Operand& operand) {
      if (operand.tensor() != nullptr) return call.broadcast_element(*operand.tensor(), indices);
      const Expr scalar = adapted(operand.scalar(), model.dtype());
      return call.scalar("scalar", scalar, scalar.dtype());
    };
    const Expr left = value_of(a);
    return apply(left, value_of(b));
  });
}

const Shape& Tensor::shape() const { return stage_->shape; }
DType Tensor::dtype() const { return stage_->dtype; }
const std::string& Tensor::name() const { return stage_->name; }
Location Tensor::location() const { return stage_->location; }
Format Tensor::format() const { return stage_->layout.format; }
Format Tensor::ori_format() const { return stage_->layout.ori_format; }
Shape Tensor::stored_shape() const { return opsmith::stored_shape(shape(), dtype(), stage_->layout); }

Expr Tensor::operator()(const Indices& indices, Location caller) const {
  if (std::ssize(indices) != rank()) {
    fail_at(caller, "`{}` ({}): got {} indices, expected {}", name(), *this, indices.size(), rank());
  }
  std::vector<Expr> clamped;
  std::vector<Reach> reaches;
  bool may_be_empty = false;
  Dim any_elements = 1;  // 0 at run time if an earlier axis is empty. Later indices then have to be 0 too.
  for (int axis = 0; axis < rank(); ++axis) {
    if (!is_integer(indices[axis].dtype())) {
      fail_at(caller, "`{}` ({}), axis {}: got an index of dtype {}, expected an integer", name(), *this,
              axis, indices[axis].dtype());
    }
    const Dim& extent = shape()[axis];
    Expr index = cast(indices[axis].dtype() == u64 ? min(indices[axis], INT64_MAX) : indices[axis], i64);
    if (const std::optional<int64_t> position = constant_position(index)) {
      reaches.push_back({*this, axis, *position < 0 ? -*position : *position + 1, position});
      if (*position < 0) index = extent + *position;
    } else if (const std::shared_ptr<const AxisRange>& range = index->range) {
      // Bounds that are the same everywhere are checked. Others are cut to fit.
      const bool is_checked = is_fixed(range->begin) && is_fixed(range->end);
      reaches.push_back({*this, axis, is_checked ? range->end->size : 0, std::nullopt, range});
    } else if (index->index_use == IndexUse::bare && extent_of(index->size) != extent) {
      reaches.push_back({*this, axis, extent_of(index->size)});
    }
    const bool is_inside =
        index->op == Op::size && proves_nonnegative(index->size) && proves_at_most(index->size, extent - 1);
    if (!is_inside) index = max(min(index, extent - 1), Dim(0));
    clamped.push_back(any_elements == 1 ? index : index * any_elements);
    if (!is_inside && !proves_at_most(1, extent)) {
      may_be_empty = true;
      any_elements = min(any_elements, extent);
    }
  }
  return with_reaches(
      shape().element_count() == 0 ? constant(0, dtype()) : read(*this, clamped, may_be_empty),
      std::move(reaches));
}

Tensor operator+(const Operand& a, const Operand& b) {
  return broadcasting("operator+", a, b, [](const Expr& x, const Expr& y) { return x + y; });
}
Tensor operator-(const Operand& a, const Operand& b) {
  return broadcasting("operator-", a, b, [](const Expr& x, const Expr& y) { return x - y; });
}
Tensor operator*(const Operand& a, const Operand& b) {
  return broadcasting("operator*", a, b, [](const Expr& x, const Expr& y) { return x * y; });
}
Tensor operator/(const Operand& a, const Operand& b) {
  return broadcasting("operator/", a, b, [](const Expr& x, const Expr& y) { return x / y; });
}
Tensor operator-(const Operand& a) {
  return broadcasting("operator-", a, 0, [](const Expr& x, const Expr&) { return -x; });
}
Tensor operator<(const Operand& a, const Operand& b) {
  return broadcasting("operator<", a, b, [](const Expr& x, const Expr& y) { return x < y; });
}
Tensor operator<=(const Operand& a, const Operand& b) {
  return broadcasting("operator<=", a, b, [](const Expr& x, const Expr& y) { return x <= y; });
}
Tensor operator>(const Operand& a, const Operand& b) {
  return broadcasting("operator>", a, b, [](const Expr& x, const Expr& y) { return x > y; });
}
Tensor operator>=(const Operand& a, const Operand& b) {
  return broadcasting("operator>=", a, b, [](const Expr& x, const Expr& y) { return x >= y; });
}
Tensor operator==(const Operand& a, const Operand& b) {
  return broadcasting("operator==", a, b, [](const Expr& x, const Expr& y) { return x == y; });
}
Tensor operator!=(const Operand& a, const Operand& b) {
  return broadcasting("operator!=", a, b, [](const Expr& x, const Expr& y) { return x != y; });
}

std::string to_string(const Tensor& tensor) { return to_string(tensor.dtype(), tensor.shape()); }

std::vector<Tensor> detail::compute(const Shape& shape, const TupleFormula& formula, int arity,
                                    const std::string& name, Location caller) {
  Call call(name, caller);
  if (arity != shape.rank()) {
    call.fail("got a formula of {} indices, expected {} for shape {}", arity, shape.rank(), shape);
  }
  call.check_extents(shape);
  const std::vector<Dim> indices = new_indices(shape);
  Indices given;
  std::ranges::transform(indices, std::back_inserter(given), [](const Dim& i) { return bare_index(i); });
  std::vector<Tensor> tensors;
  for (const Expr& value : call.blamed([&] { return formula(given); })) {
    for (const Dim& index : indices_in(value)) {
      if (std::ranges::count(indices, index) > 0) continue;
      call.fail(
          "got a formula that uses an axis of extent {} outside any reduction over it, expected only its own "
          "indices",
          extent_of(index));
    }
    tensors.push_back(call.map_over(indices, value));
  }
  return tensors;
}

}  // namespace opsmith
