#include "opsmith/dsl/elementwise.h"

#include "opsmith/base/bits.h"
#include "opsmith/dsl/ir/call.h"
#include "opsmith/dsl/require.h"

namespace opsmith {

using namespace detail;

namespace {

template <class Formula>
Tensor unary(Call call, const Tensor& x, const Kinds& kinds, const Formula& formula) {
  call.check_dtype("x", x, kinds);
  return call.map(x.shape(), [&](const std::vector<Dim>& i) { return formula(element(x, i)); });
}

Tensor unary(Call call, const Tensor& x, Op op) {
  return unary(std::move(call), x, traits(op).operands, [&](const Expr& value) { return make(op, {value}); });
}

template <class Formula>
Tensor binary(Call call, const Tensor& a, const Tensor& b, const Kinds& kinds, const Formula& formula) {
  call.check_dtype("a", a, kinds);
  call.check_same_dtype("b", b, "a", a);
  call.check_same_shape("b", b, "a", a);
  return call.map(a.shape(),
                  [&](const std::vector<Dim>& i) { return formula(element(a, i), element(b, i)); });
}

Tensor binary(Call call, const Tensor& a, const Tensor& b, Op op) {
  return binary(std::move(call), a, b, traits(op).operands,
                [&](const Expr& x, const Expr& y) { return make(op, {x, y}); });
}

Tensor with_scalar(const Call& call, const Tensor& x, const Expr& scalar, Op op) {
  const Expr converted = call.scalar("scalar", scalar, x.dtype());
  return unary(call, x, traits(op).operands, [&](const Expr& value) { return make(op, {value, converted}); });
}

Expr relu(const Expr& x) { return max(x, 0); }

/// Checks an addend that is allowed to be the wider type that a 16-bit float accumulates in.
void check_addend(Call& call, std::string_view argument, const Tensor& addend, std::string_view model_name,
                  const Tensor& factor) {
  if (addend.dtype() != arithmetic_dtype(factor.dtype())) {
    call.check_same_dtype(argument, addend, model_name, factor);
  }
  call.check_same_shape(argument, addend, model_name, factor);
}

template <class Finish>
Tensor multiply_add(Call call, const Tensor& x, const Tensor& y, const Tensor& z, const Finish& finish) {
  call.check_dtype("x", x, numbers);
  for (const auto& [name, tensor] : {std::pair{"y", &y}, {"z", &z}}) {
    call.check_same_dtype(name, *tensor, "x", x);
    call.check_same_shape(name, *tensor, "x", x);
  }
  return call.map(x.shape(), [&](const std::vector<Dim>& i) {
    return finish((element(x, i) * element(z, i)) + element(y, i));
  });
}

}  // namespace

Tensor vadd(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vadd", caller}, a, b, Op::add);
}
Tensor vsub(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vsub", caller}, a, b, Op::subtract);
}
Tensor vmul(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vmul", caller}, a, b, Op::multiply);
}
Tensor vdiv(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vdiv", caller}, a, b, Op::divide);
}
Tensor vmod(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vmod", caller}, a, b, numbers, std::modulus());
}
Tensor vmax(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vmax", caller}, a, b, Op::max);
}
Tensor vmin(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vmin", caller}, a, b, Op::min);
}
Tensor vgcd(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vgcd", caller}, a, b, Op::gcd);
}

Tensor powi(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"powi", caller}, a, b, integers, [](const Expr& x, const Expr& y) { return pow(x, y); });
}

Tensor vadds(const Tensor& x, const Expr& scalar, Location caller) {
  return with_scalar({"vadds", caller}, x, scalar, Op::add);
}
Tensor vmuls(const Tensor& x, const Expr& scalar, Location caller) {
  return with_scalar({"vmuls", caller}, x, scalar, Op::multiply);
}
Tensor vmaxs(const Tensor& x, const Expr& scalar, Location caller) {
  return with_scalar({"vmaxs", caller}, x, scalar, Op::max);
}
Tensor vmins(const Tensor& x, const Expr& scalar, Location caller) {
  return with_scalar({"vmins", caller}, x, scalar, Op::min);
}

Tensor vabs(const Tensor& x, Location caller) { return unary({"vabs", caller}, x, Op::abs); }

Tensor vsignbit(const Tensor& x, Location caller) {
  return unary({"vsignbit", caller}, x, numbers, [&](const Expr& value) {
    const int last_bit = (8 * size_of(x.dtype())) - 1;
    const Expr is_set =
        is_float(x.dtype()) ? bitcast(value, bits_dtype(x.dtype())) >> last_bit != 0 : value < 0;
    return cast(is_set, x.dtype());
  });
}

Tensor vexp(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vexp", caller, impl_mode}, x, Op::exp);
}
Tensor vlog(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vlog", caller, impl_mode}, x, Op::log);
}
Tensor vsqrt(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vsqrt", caller, impl_mode}, x, Op::sqrt);
}
Tensor vrsqrt(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vrsqrt", caller, impl_mode}, x, Op::rsqrt);
}
Tensor vrec(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vrec", caller, impl_mode}, x, floats, [](const Expr& value) { return 1 / value; });
}
Tensor vtanh(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vtanh", caller, impl_mode}, x, Op::tanh);
}
Tensor vsigmoid(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vsigmoid", caller, impl_mode}, x, Op::sigmoid);
}
Tensor verf(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"verf", caller, impl_mode}, x, Op::erf);
}

Tensor vexpm1(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vexpm1", caller, impl_mode}, x, Op::expm1);
}
Tensor vlog1p(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vlog1p", caller, impl_mode}, x, Op::log1p);
}
Tensor vsin(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vsin", caller, impl_mode}, x, Op::sin);
}
Tensor vcos(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vcos", caller, impl_mode}, x, Op::cos);
}
Tensor vtan(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vtan", caller, impl_mode}, x, Op::tan);
}
Tensor vasin(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vasin", caller, impl_mode}, x, Op::asin);
}
Tensor vacos(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vacos", caller, impl_mode}, x, Op::acos);
}
Tensor vatan(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vatan", caller, impl_mode}, x, Op::atan);
}
Tensor vsinh(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vsinh", caller, impl_mode}, x, Op::sinh);
}
Tensor vcosh(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vcosh", caller, impl_mode}, x, Op::cosh);
}
Tensor vasinh(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vasinh", caller, impl_mode}, x, Op::asinh);
}
Tensor vacosh(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vacosh", caller, impl_mode}, x, Op::acosh);
}
Tensor vatanh(const Tensor& x, OptionalMode impl_mode, Location caller) {
  return unary({"vatanh", caller, impl_mode}, x, Op::atanh);
}
Tensor vatan2(const Tensor& a, const Tensor& b, OptionalMode impl_mode, Location caller) {
  return binary({"vatan2", caller, impl_mode}, a, b, Op::atan2);
}
Tensor vpow(const Tensor& a, const Tensor& b, OptionalMode impl_mode, Location caller) {
  return binary({"vpow", caller, impl_mode}, a, b, Op::pow);
}

Tensor vshl(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vshl", caller}, a, b, Op::shift_left);
}
Tensor vshr(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vshr", caller}, a, b, Op::shift_right);
}
Tensor vxor(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vxor", caller}, a, b, Op::bit_xor);
}
Tensor vand(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vand", caller}, a, b, Op::bit_and);
}
Tensor vor(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vor", caller}, a, b, Op::bit_or);
}
Tensor vnot(const Tensor& x, Location caller) { return unary({"vnot", caller}, x, Op::bit_not); }

Tensor vlogic(const Tensor& a, const std::optional<Tensor>& b, Logic operation, Location caller) {
  const Call call("vlogic", caller);
  call.check_dtype("a", a, booleans);
  if (operation == Logic::logic_not) return unary(call, a, Op::bit_not);
  if (!b) {
    call.fail("argument `b`: got nothing, expected a tensor like `a`, {}; only logic_not does without", a);
  }
  return binary(call, a, *b, operation == Logic::logic_and ? Op::bit_and : Op::bit_or);
}

Tensor vaxpy(const Tensor& a, const Tensor& b, const Expr& scalar, Location caller) {
  Call call("vaxpy", caller);
  call.check_dtype("a", a, numbers);
  check_addend(call, "b", b, "a", a);
  const Expr factor = call.scalar("scalar", scalar, b.dtype());
  return call.map(a.shape(), [&](const std::vector<Dim>& i) {
    return (factor * cast(element(a, i), b.dtype())) + element(b, i);
  });
}

Tensor vmla(const Tensor& x, const Tensor& y, const Tensor& z, Location caller) {
  Call call("vmla", caller);
  call.check_dtype("x", x, numbers);
  call.check_same_dtype("y", y, "x", x);
  call.check_same_shape("y", y, "x", x);
  check_addend(call, "z", z, "x", x);
  return call.map(x.shape(), [&](const std::vector<Dim>& i) {
    return (cast(element(x, i), z.dtype()) * cast(element(y, i), z.dtype())) + element(z, i);
  });
}

Tensor vmadd(const Tensor& x, const Tensor& y, const Tensor& z, Location caller) {
  return multiply_add({"vmadd", caller}, x, y, z, [](const Expr& value) { return value; });
}

Tensor vmaddrelu(const Tensor& x, const Tensor& y, const Tensor& z, Location caller) {
  return multiply_add({"vmaddrelu", caller}, x, y, z, relu);
}

Tensor vrelu(const Tensor& x, Location caller) { return unary({"vrelu", caller}, x, numbers, relu); }

Tensor vaddrelu(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vaddrelu", caller}, a, b, numbers,
                [](const Expr& x, const Expr& y) { return relu(x + y); });
}

Tensor vsubrelu(const Tensor& a, const Tensor& b, Location caller) {
  return binary({"vsubrelu", caller}, a, b, numbers,
                [](const Expr& x, const Expr& y) { return relu(x - y); });
}

Tensor vlrelu(const Tensor& x, const Expr& alpha, Location caller) {
  const Call call("vlrelu", caller);
  if (!is_adaptable(alpha) && alpha.dtype() != x.dtype()) {
    call.fail("argument `alpha`: got {}, expected a literal or the dtype of `x`, {}", alpha.dtype(),
              x.dtype());
  }
  const Expr slope = call.scalar("alpha", alpha, x.dtype());
  return unary(call, x, numbers, [&](const Expr& value) { return select(value < 0, slope * value, value); });
}

Tensor clip(const Tensor& x, const Expr& max_value, const Expr& min_value, Location caller) {
  Call call("clip", caller);
  const Expr high = call.scalar("max_value", max_value, x.dtype());
  const Expr low = call.scalar("min_value", min_value, x.dtype());
  const std::string advice = "the upper bound comes first";
  const bool are_constants = high->op == Op::constant && low->op == Op::constant;
  if (are_constants && high->value < low->value) {
    call.fail("got `max_value` {} and `min_value` {}, expected no larger a `min_value`: {}", high, low,
              advice);
  }
  Tensor clipped = unary(call, x, numbers, [&](const Expr& value) { return min(max(value, low), high); });
  if (are_constants) return clipped;
  return require(clipped, call.map({}, [&](const auto&) { return !(high < low); }),
                 "got a `min_value` above `max_value` in clip, expected none larger: " + advice, caller);
}

}  // namespace opsmith
