// The primitives of math/value.h, as Halide expressions.

#include "opsmith/base/bits.h"
#include "opsmith/base/cpu.h"
#include "opsmith/base/text.h"
#include "opsmith/codegen/halide/block.h"

namespace opsmith::detail {

namespace {

/// Two operands with one dtype and one number of lanes.
struct Pair {
  Pair(const Value& left, const Value& right, int min_lanes = 1)
      : block(left.block != nullptr ? left.block : right.block),
        dtype(left.block != nullptr ? left.dtype : right.dtype),
        lanes(std::max({left.lanes, right.lanes, min_lanes})),
        a(settle(left)),
        b(settle(right)) {}

  hl::Expr settle(const Value& value) const {
    if (value.block != nullptr && value.dtype != dtype) {
      throw InternalError(formatted("{} meets {}", dtype, value.dtype));
    }
    return spread(Block::variable(value.block != nullptr ? value : block->constant(value.literal, dtype)),
                  lanes);
  }

  Value call(ir::Call::IntrinsicOp op, DType result) const {
    return block->define(intrinsic(halide_type(result, lanes), op, {a, b}), result);
  }

  /// Signed overflow is undefined in Halide, so integers are worked as unsigned.
  template <class Node>
  Value arithmetic(ir::Call::IntrinsicOp strict) const {
    if (is_float(dtype)) return call(strict, dtype);
    const hl::Type wrapping = halide_type(bits_dtype(dtype), lanes);
    return block->define(hl::cast(a.type(), Node::make(hl::cast(wrapping, a), hl::cast(wrapping, b))), dtype);
  }

  Value shift(ir::Call::IntrinsicOp op) const {
    return block->define(intrinsic(a.type(), op, {a, hl::cast(halide_type(bits_dtype(dtype), lanes), b)}),
                         dtype);
  }

  /// Of the narrower integers that lie side by side in two i32.
  hl::Expr products(hl::Type left, hl::Type right) const {
    const int count = lanes * 32 / left.bits();
    return intrinsic(hl::Int(2 * left.bits(), count), ir::Call::widening_mul,
                     {ir::Reinterpret::make(left.with_lanes(count), a),
                      ir::Reinterpret::make(right.with_lanes(count), b)});
  }

  hl::Expr sums_of_products(hl::Type left, hl::Type right) const {
    const hl::Expr each = products(left, right);
    return ir::VectorReduce::make(ir::VectorReduce::Add, hl::cast(each.type().with_bits(32), each), lanes);
  }

  Block* block;
  DType dtype;
  int lanes;
  hl::Expr a;
  hl::Expr b;
};

Value hardware_function(const char* name, const Value& x) {
  const hl::Expr argument = Block::variable(x);
  return x.block->define(
      ir::Call::make(argument.type(), formatted("{}_{}", name, x.dtype), {argument}, ir::Call::PureExtern),
      x.dtype);
}

/// Halide marks every cast between floats as fast-math, and LLVM may then assume that it sees no NaN.
/// The one exception is the cast that it inserts to match the operands of a strict operation. Doubling and
/// halving are exact, and hide the cast from LLVM, which would narrow a max of it and lose the sign of 0.
Value widen_strictly(Block& block, const hl::Expr& narrow, DType dtype) {
  const hl::Type wide = halide_type(dtype, narrow.type().lanes());
  return block.define(intrinsic(wide, ir::Call::strict_mul, {narrow, ir::make_two(wide)}), dtype) * 0.5;
}

}  // namespace

Value Value::constant(Number value, DType type) const { return block->constant(value, type); }

Value operator+(const Value& a, const Value& b) {
  return Pair(a, b).arithmetic<ir::Add>(ir::Call::strict_add);
}
Value operator-(const Value& a, const Value& b) {
  return Pair(a, b).arithmetic<ir::Sub>(ir::Call::strict_sub);
}
Value operator*(const Value& a, const Value& b) {
  return Pair(a, b).arithmetic<ir::Mul>(ir::Call::strict_mul);
}

Value operator/(const Value& a, const Value& b) {
  const Pair pair(a, b);
  return pair.call(is_float(pair.dtype) ? ir::Call::strict_div : ir::Call::div_round_to_zero, pair.dtype);
}

Value operator<(const Value& a, const Value& b) {
  const Pair pair(a, b);
  return is_float(pair.dtype) ? pair.call(ir::Call::strict_lt, boolean)
                              : pair.block->define(ir::LT::make(pair.a, pair.b), boolean);
}

Value operator==(const Value& a, const Value& b) {
  const Pair pair(a, b);
  return is_float(pair.dtype) ? pair.call(ir::Call::strict_eq, boolean)
                              : pair.block->define(ir::EQ::make(pair.a, pair.b), boolean);
}

Value operator&(const Value& a, const Value& b) {
  const Pair pair(a, b);
  return pair.call(ir::Call::bitwise_and, pair.dtype);
}

Value operator|(const Value& a, const Value& b) {
  const Pair pair(a, b);
  return pair.call(ir::Call::bitwise_or, pair.dtype);
}

Value operator^(const Value& a, const Value& b) {
  const Pair pair(a, b);
  return pair.call(ir::Call::bitwise_xor, pair.dtype);
}

Value operator~(const Value& a) {
  return a.block->define(
      intrinsic(halide_type(a.dtype, a.lanes), ir::Call::bitwise_not, {Block::variable(a)}), a.dtype);
}

Value operator<<(const Value& a, const Value& count) { return Pair(a, count).shift(ir::Call::shift_left); }
Value operator>>(const Value& a, const Value& count) { return Pair(a, count).shift(ir::Call::shift_right); }

Value select(const Value& condition, const Value& if_true, const Value& if_false) {
  const Pair pair(if_true, if_false, condition.lanes);
  return pair.block->define(ir::Select::make(spread(Block::variable(condition), pair.lanes), pair.a, pair.b),
                            pair.dtype);
}

Value multiply_add(const Value& a, const Value& b, const Value& c) {
  const Pair pair(a, b, c.lanes);
  return pair.block->define(ir::Add::make(ir::Mul::make(pair.a, pair.b), pair.settle(c)), pair.dtype);
}

Value dot(const Value& a, const Value& b) {
  const Pair pair(a, b);
  return pair.block->define(pair.sums_of_products(hl::Int(16), hl::Int(16)), i32);
}

Value dot_bytes(const Value& a, const Value& b) {
  const Pair pair(a, b);
  const auto word = [&](const hl::Expr& halves) {
    return pair.block->define(ir::Reinterpret::make(pair.a.type(), halves), i32);
  };
  const Value left = pair.block->define(ir::Reinterpret::make(hl::UInt(16, 2 * pair.lanes), pair.a), u16);
  const Value right = pair.block->define(ir::Reinterpret::make(hl::Int(16, 2 * pair.lanes), pair.b), i16);
  return dot(word(Block::variable(left & 255)), word(Block::variable(right << 8 >> 8))) +
         dot(word(Block::variable(left >> 8)), word(Block::variable(right >> 8)));
}

Value add_dot_bytes(const Value& a, const Value& b, const Value& sum) {
  const Pair pair(a, b, sum.lanes);
  const Target target = pair.block->target();
  if (level_of(target) != target) {
    const hl::Type first = target == Target::aarch64_dotprod ? hl::Int(8) : hl::UInt(8);
    return pair.block->define(ir::Add::make(pair.sums_of_products(first, hl::Int(8)), pair.settle(sum)), i32);
  }
  constexpr int ones = 0x10001;
  return dot(add_byte_pairs(a, b, sum.constant(0)), ones) + sum;
}

Value add_byte_pairs(const Value& a, const Value& b, const Value& sum) {
  const Pair pair(a, b, sum.lanes);
  const hl::Expr halves = ir::VectorReduce::make(ir::VectorReduce::SaturatingAdd,
                                                 pair.products(hl::UInt(8), hl::Int(8)), 2 * pair.lanes);
  const hl::Expr total = ir::Add::make(halves, ir::Reinterpret::make(halves.type(), pair.settle(sum)));
  return pair.block->define(ir::Reinterpret::make(pair.a.type(), total), i32);
}

Value widen_pair(const Value& bytes) {
  const hl::Expr apart = ir::Reinterpret::make(hl::Int(8, 2 * bytes.lanes), Block::variable(bytes));
  const hl::Expr halves = ir::Cast::make(apart.type().widen(), apart);
  return bytes.block->define(ir::Reinterpret::make(hl::Int(32, bytes.lanes), halves), i32);
}

Value raw_cast(const Value& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (x.dtype == f32 && dtype == f64) return widen_strictly(*x.block, Block::variable(x), f64);
  return x.block->define(ir::Cast::make(halide_type(dtype, x.lanes), Block::variable(x)), dtype);
}

Value reinterpret(const Value& x, DType dtype) {
  if (x.dtype == dtype) return x;
  return x.block->define(ir::Reinterpret::make(halide_type(dtype, x.lanes), Block::variable(x)), dtype);
}

bool has_f16_conversions(const Value& any) {
  const Target level = level_of(any.block->target());
  return level == Target::x86_64_v3 || level == Target::x86_64_v4;
}

Value hardware_f16_to_f32(const Value& bits) {
  return widen_strictly(*bits.block, ir::Reinterpret::make(hl::Float(16, bits.lanes), Block::variable(bits)),
                        f32);
}

Value hardware_f32_to_f16(const Value& x) {
  const hl::Expr half = ir::Cast::make(hl::Float(16, x.lanes), Block::variable(x));
  return x.block->define(ir::Reinterpret::make(hl::UInt(16, x.lanes), half), u16);
}

Value sqrt(const Value& x) { return hardware_function("sqrt", x); }
Value floor(const Value& x) { return hardware_function("floor", x); }
Value ceil(const Value& x) { return hardware_function("ceil", x); }
Value trunc(const Value& x) { return hardware_function("trunc", x); }

Value round(const Value& x) {
  return x.block->define(intrinsic(halide_type(x.dtype, x.lanes), ir::Call::round, {Block::variable(x)}),
                         x.dtype);
}

Value look_up(const std::vector<uint32_t>& table, const Value& index) {
  const std::string name = index.block->new_name();
  const hl::Expr constants =
      ir::Call::make(hl::Handle(), ir::Call::make_struct, {table.begin(), table.end()}, ir::Call::Intrinsic);
  return index.block->define(
      ir::Let::make(name, constants, load_from(name, hl::UInt(32), Block::variable(raw_cast(index, i32)))),
      u32);
}

Value select_rarely(const Value& condition, const std::function<Value()>& rare, const Value& usual) {
  const hl::Expr mixed =
      usual.block->nested_expr([&] { return Block::variable(select(condition, rare(), usual)); });
  const hl::Expr otherwise = spread(Block::variable(usual), mixed.type().lanes());
  return usual.block->define(
      intrinsic(mixed.type(), ir::Call::if_then_else, {in_any_lane(condition), mixed, otherwise}),
      usual.dtype);
}

Values iterate(int limit, const Values& state, const std::function<Value(const Values&)>& is_busy,
               const std::function<Values(const Values&)>& step) {
  Block& block = *state[0].block;
  const int lanes = std::ranges::max(state, {}, &Value::lanes).lanes;
  const hl::Expr all_lanes = consecutive(0, lanes);
  std::vector<std::string> names;
  for (const Value& value : state) {
    names.push_back(block.new_name());
    block.enclose_rest([name = names.back(), type = halide_type(value.dtype), lanes](const ir::Stmt& rest) {
      return with_registers(name, type, lanes, rest);
    });
  }
  const auto save = [&](const Values& values) {
    for (size_t i = 0; i < values.size(); ++i) {
      block.run(store_to(names[i], Block::variable(values[i]), all_lanes));
    }
  };
  const auto restore = [&] {
    Values values;
    for (size_t i = 0; i < state.size(); ++i) {
      values.push_back(
          block.define(load_from(names[i], halide_type(state[i].dtype), all_lanes), state[i].dtype));
    }
    return values;
  };
  save(state);
  const ir::Stmt turn = block.nested_statement([&] {
    const Values current = restore();
    const hl::Expr any_busy = in_any_lane(is_busy(current));
    block.run(ir::IfThenElse::make(any_busy, block.nested_statement([&] { save(step(current)); })));
  });
  block.run(counted_loop(block.new_name(), limit, turn));
  return restore();
}

}  // namespace opsmith::detail
