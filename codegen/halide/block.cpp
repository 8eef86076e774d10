#include "opsmith/codegen/halide/block.h"

#include <bit>

#include "opsmith/base/bits.h"
#include "opsmith/base/text.h"

namespace opsmith::detail {

void with_halide(const std::string& name, const std::function<void()>& work) {
  std::exception_ptr failure;
  // Halide's passes and destructors recurse once per instruction.
  ir::run_with_large_stack([&] {
    try {
      work();
    } catch (const hl::Error& error) {
      const bool is_wanted = std::getenv("OPSMITH_DEBUG") != nullptr;
      failure = std::make_exception_ptr(
          InternalError(formatted("the code for `{}` was rejected; {}", name,
                                  is_wanted ? error.what() : "OPSMITH_DEBUG=1 shows why")));
    } catch (...) {
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

hl::Type halide_type(DType dtype, int lanes) {
  const int bits = 8 * size_of(dtype);
  if (dtype == boolean) return hl::Bool(lanes);
  if (dtype == f32 || dtype == f64) return hl::Float(bits, lanes);
  return is_signed_integer(dtype) ? hl::Int(bits, lanes) : hl::UInt(bits, lanes);
}

hl::Expr spread(const hl::Expr& expr, int lanes) {
  return expr.type().lanes() == lanes ? expr : ir::Broadcast::make(expr, lanes);
}

hl::Expr load_from(const std::string& buffer, hl::Type element, const hl::Expr& index, const hl::Expr& mask) {
  const int lanes = index.type().lanes();
  return ir::Load::make(element.with_lanes(lanes), buffer, index, {}, {},
                        mask.defined() ? mask : ir::const_true(lanes), {});
}

ir::Stmt store_to(const std::string& buffer, const hl::Expr& value, const hl::Expr& index,
                  const hl::Expr& mask) {
  const int lanes = index.type().lanes();
  return ir::Store::make(buffer, spread(value, lanes), index, {},
                         mask.defined() ? mask : ir::const_true(lanes), {});
}

hl::Expr consecutive(const hl::Expr& first, int lanes) {
  return lanes == 1 ? first : ir::Ramp::make(first, ir::make_one(first.type()), lanes);
}

ir::Stmt counted_loop(const std::string& name, const hl::Expr& count, const ir::Stmt& body) {
  return ir::For::make(name, 0, hl::cast<int32_t>(count), ir::ForType::Serial, hl::Partition::Never,
                       hl::DeviceAPI::None, body);
}

ir::Stmt with_registers(const std::string& name, hl::Type element, int count, const ir::Stmt& body) {
  return ir::Allocate::make(name, element, hl::MemoryType::Register, {count}, ir::const_true(),
                            ir::Block::make(body, ir::Free::make(name)));
}

hl::Expr intrinsic(hl::Type type, ir::Call::IntrinsicOp op, const std::vector<hl::Expr>& arguments) {
  return ir::Call::make(type, op, arguments, ir::Call::PureIntrinsic);
}

hl::Expr in_any_lane(const Value& condition) {
  const hl::Expr lanes = Block::variable(condition);
  // Halide's own reduction takes a dozen instructions on x86, and a mask of bits takes one.
  if (condition.lanes >= 8 && condition.lanes <= 64 && std::has_single_bit<unsigned>(condition.lanes)) {
    return ir::Reinterpret::make(hl::UInt(condition.lanes), lanes) != 0;
  }
  return condition.lanes == 1 ? lanes : ir::VectorReduce::make(ir::VectorReduce::Or, lanes, 1);
}

Value Block::define(const hl::Expr& expr, DType dtype) {
  let(new_name(), expr);
  return {this, *names_, dtype, expr.type().lanes()};
}

Value Block::constant(Number value, DType dtype) {
  if (dtype == f32 || dtype == f64) {
    return define(ir::FloatImm::make(halide_type(dtype), static_cast<double>(value)), dtype);
  }
  const uint64_t bits = to_bits(value, dtype);
  if (is_signed_integer(dtype)) {
    return define(ir::IntImm::make(halide_type(dtype), static_cast<int64_t>(bits)), dtype);
  }
  return define(ir::UIntImm::make(halide_type(dtype), bits), value_dtype(dtype));
}

hl::Expr Block::variable(const Value& value) {
  return ir::Variable::make(halide_type(value.dtype, value.lanes), formatted("v{}", value.id));
}

std::string Block::new_name() { return formatted("v{}", ++*names_); }

void Block::enclose_rest(std::function<ir::Stmt(ir::Stmt)> wrap) {
  items_.push_back({{}, {}, std::move(wrap)});
}

void Block::run(const ir::Stmt& statement) {
  enclose_rest([statement](const ir::Stmt& rest) { return ir::Block::make(statement, rest); });
}

hl::Expr Block::nested_expr(const std::function<hl::Expr()>& write) {
  const size_t start = items_.size();
  hl::Expr result = write();
  for (; items_.size() > start; items_.pop_back()) {
    result = ir::Let::make(items_.back().name, items_.back().value, result);
  }
  return result;
}

ir::Stmt Block::nested_statement(const std::function<void()>& write) {
  const size_t start = items_.size();
  write();
  ir::Stmt result = ir::Evaluate::make(0);
  for (; items_.size() > start; items_.pop_back()) {
    const Item& item = items_.back();
    result = item.wrap ? item.wrap(result) : ir::LetStmt::make(item.name, item.value, result);
  }
  return result;
}

}  // namespace opsmith::detail
