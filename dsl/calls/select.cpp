#include "opsmith/dsl/select.h"

#include "opsmith/dsl/ir/packing.h"

namespace opsmith {

using namespace detail;

namespace {

Expr compare(const Expr& a, const Expr& b, Compare operation) {
  switch (operation) {
    case Compare::lt: return a < b;
    case Compare::gt: return a > b;
    case Compare::le: return a <= b;
    case Compare::ge: return a >= b;
    case Compare::eq: return a == b;
    default: return a != b;
  }
}

/// The value at `indices` of an operand that is a scalar, or else has to be like `model`.
Expr value_like(Call& call, std::string_view name, const Operand& operand, std::string_view model_name,
                const Tensor& model, const std::vector<Dim>& indices) {
  if (operand.tensor() == nullptr) return call.scalar(name, operand.scalar(), model.dtype());
  call.check_same_dtype(name, *operand.tensor(), model_name, model);
  call.check_same_shape(name, *operand.tensor(), model_name, model);
  return element(*operand.tensor(), indices);
}

void check_mask(Call& call, const Tensor& mask, const Shape& shape) {
  const Shape expected = packed_shape(shape);
  const auto subject = [&] {
    return formatted("argument `condition` ({}) as a bit mask for {}, which takes u8{}", mask, shape,
                     expected);
  };
  call.check_size(mask.rank(), Relation::equal, expected.rank(), [&] { return subject() + ", rank"; });
  for (int axis = 0; axis < mask.rank(); ++axis) {
    call.check_size(mask.shape()[axis], Relation::equal, expected[axis],
                    [&] { return formatted("{}, axis {}", subject(), axis); });
  }
}

}  // namespace

Tensor vcmp(const Tensor& a, const Operand& b, Compare operation, CompareMode mode, Location caller) {
  Call call("vcmp", caller);
  const Tensor bools = call.map(a.shape(), [&](const std::vector<Dim>& i) {
    return compare(element(a, i), value_like(call, "b", b, "a", a, i), operation);
  });
  return mode == CompareMode::bit ? pack_bits(call, bools) : bools;
}

Tensor vsel(const Tensor& condition, const Operand& a, const Operand& b, Location caller) {
  Call call("vsel", caller);
  const bool is_mask = condition.dtype() == u8;
  if (!is_mask && condition.dtype() != boolean) {
    call.fail("argument `condition`: got {}, expected a boolean or a u8 bit mask, as vcmp gives", condition);
  }
  const Tensor* model = a.tensor() != nullptr ? a.tensor() : b.tensor();
  const char* model_name = a.tensor() != nullptr ? "a" : "b";
  Shape shape = model != nullptr ? model->shape() : condition.shape();
  if (is_mask) {
    if (model == nullptr && !shape.empty()) shape.back() = 8 * shape.back();
    check_mask(call, condition, shape);
  } else if (model != nullptr) {
    call.check_same_shape("condition", condition, model_name, *model);
  }
  return call.map(shape, [&](const std::vector<Dim>& i) {
    const Expr holds = is_mask ? packed_element(condition, i) : element(condition, i);
    if (model == nullptr) {
      const DType dtype = select(true, a.scalar(), b.scalar()).dtype();
      return select(holds, call.scalar("a", a.scalar(), dtype), call.scalar("b", b.scalar(), dtype));
    }
    return select(holds, value_like(call, "a", a, model_name, *model, i),
                  value_like(call, "b", b, model_name, *model, i));
  });
}

Tensor where(const Operand& condition, const Operand& a, const Operand& b, Location caller) {
  Call call("where", caller);
  if (a.tensor() != nullptr && b.tensor() != nullptr) {
    call.check_same_dtype("b", *b.tensor(), "a", *a.tensor());
  }
  Shape shape;
  for (const Operand* operand : {&condition, &a, &b}) {
    if (operand->tensor() != nullptr) shape = call.broadcast_shape(shape, operand->tensor()->shape());
  }
  return call.map(shape, [&](const std::vector<Dim>& i) {
    const auto value_of = [&](std::string_view name, const Operand& operand) {
      if (operand.tensor() != nullptr) return call.broadcast_element(*operand.tensor(), i);
      call.scalar(name, operand.scalar(), operand.scalar().dtype());
      return operand.scalar();
    };
    const Expr holds = value_of("condition", condition);
    if (holds.dtype() != boolean) {
      call.fail("argument `condition`: got {}, expected a boolean, such as `x != 0`", holds.dtype());
    }
    const Expr if_true = value_of("a", a);
    return select(holds, if_true, value_of("b", b));
  });
}

Tensor vcmpsel(const Tensor& lhs, const OptionalOperand& rhs, Compare operation, const OptionalOperand& slhs,
               const OptionalOperand& srhs, Location caller) {
  Call call("vcmpsel", caller);
  const Operand right = rhs.value_or(2);
  const Operand if_false = srhs.value_or(right.tensor() != nullptr ? right : 0);
  return call.map(lhs.shape(), [&](const std::vector<Dim>& i) {
    const auto value_of = [&](std::string_view name, const Operand& operand) {
      return value_like(call, name, operand, "lhs", lhs, i);
    };
    const Expr holds = compare(element(lhs, i), value_of("rhs", right), operation);
    return select(holds, value_of("slhs", slhs.value_or(lhs)), value_of("srhs", if_false));
  });
}

}  // namespace opsmith
