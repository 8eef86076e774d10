// Python has one `+` for all, so each operation takes tensors, elements and sizes alike.

#include "calls.h"
#include "opsmith/dsl/ir/broadcasting.h"
#include "opsmith/dsl/ir/expr_node.h"

namespace opsmith::python {
namespace {

using detail::fail;

struct Operation {
  const char* name;
  detail::Arithmetic on_elements;  // One of a single operand does not use the second.
  Dim (*on_sizes)(const Dim&, const Dim&) = nullptr;
};

Expr true_quotient(const Expr& a, const Expr& b) {
  Expr quotient = a / b;
  if (!is_float(quotient.dtype())) fail("got `/` on integers, expected `//`, or a cast to a float first");
  return quotient;
}

Expr floor_quotient(const Expr& a, const Expr& b) {
  const Expr quotient = a / b;
  return is_float(quotient.dtype()) ? floor(quotient) : quotient;
}

#define OF(expression) [](const auto& a, [[maybe_unused]] const auto& b) { return expression; }
#define FUNCTION(name) \
  Operation { #name, OF(name(a)) }

const Operation operations[] = {{"operator+", OF(a + b), OF(a + b)},
                                {"operator-", OF(a - b), OF(a - b)},
                                {"operator*", OF(a * b), OF(a * b)},
                                {"operator/", true_quotient},
                                {"operator//", floor_quotient, OF(a / b)},
                                {"operator%", OF(a % b), OF(a % b)},
                                {"operator**", OF(pow(a, b))},
                                {"operator<", OF(a < b)},
                                {"operator<=", OF(a <= b)},
                                {"operator>", OF(a > b)},
                                {"operator>=", OF(a >= b)},
                                {"operator==", OF(a == b)},
                                {"operator!=", OF(a != b)},
                                {"operator&", OF(a & b)},
                                {"operator|", OF(a | b)},
                                {"operator^", OF(a ^ b)},
                                {"operator<<", OF(a << b)},
                                {"operator>>", OF(a >> b)},
                                {"operator~", OF(~a)},
                                {"negative", OF(-a), OF(-a)},
                                {"min", OF(min(a, b)), OF(min(a, b))},
                                {"max", OF(max(a, b)), OF(max(a, b))},
                                {"pow", OF(pow(a, b))},
                                {"atan2", OF(atan2(a, b))},
                                FUNCTION(abs),
                                FUNCTION(sqrt),
                                FUNCTION(rsqrt),
                                FUNCTION(exp),
                                FUNCTION(expm1),
                                FUNCTION(log),
                                FUNCTION(log1p),
                                FUNCTION(tanh),
                                FUNCTION(sigmoid),
                                FUNCTION(erf),
                                FUNCTION(sin),
                                FUNCTION(cos),
                                FUNCTION(tan),
                                FUNCTION(asin),
                                FUNCTION(acos),
                                FUNCTION(atan),
                                FUNCTION(sinh),
                                FUNCTION(cosh),
                                FUNCTION(asinh),
                                FUNCTION(acosh),
                                FUNCTION(atanh),
                                FUNCTION(floor),
                                FUNCTION(ceil),
                                FUNCTION(trunc),
                                FUNCTION(round)};

bool is_size(nb::handle value) {
  return held_by<Dim>(value) != nullptr || (PyIndex_Check(value.ptr()) != 0 && !PyBool_Check(value.ptr()) &&
                                            PySequence_Check(value.ptr()) == 0);
}

/// Beside what uses a formula's index, a tensor of rank 0 stands for its element.
bool is_element(const Operand& x, const Operand& other) {
  return x.tensor() == nullptr || (x.tensor()->rank() == 0 && other.tensor() == nullptr &&
                                   !detail::indices_in(other.scalar()).empty());
}

nb::object operate(const Operation& operation, nb::handle left, nb::handle right, Location caller) {
  if (operation.on_sizes != nullptr && is_size(left) && is_size(right)) {
    return to_python(operation.on_sizes(from_python<Dim>(left), from_python<Dim>(right)));
  }
  const Operand a = operand_beside(left, right);
  const Operand b = operand_beside(right, left);
  if (is_element(a, b) && is_element(b, a)) {
    return to_python(operation.on_elements(from_python<Expr>(left), from_python<Expr>(right)));
  }
  const Operand first = a.tensor() != nullptr ? Operand(*a.tensor(), caller) : Operand(a.scalar(), caller);
  return to_python(detail::broadcasting(operation.name, first, b, operation.on_elements));
}

}  // namespace

void add_arithmetic(Calls& calls) {
  for (const Operation& operation : operations) {
    calls.add(operation.name, [&operation](nb::handle a, nb::handle b, Location caller) {
      return operate(operation, a, b, caller);
    });
  }
  calls.add("ceil_div", ceil_div);
  calls.add("cast", static_cast<Expr (*)(const Expr&, DType)>(cast));
  calls.add("bit_cast", bit_cast);
  calls.add("select", static_cast<Expr (*)(const Expr&, const Expr&, const Expr&)>(select));
}

}  // namespace opsmith::python
