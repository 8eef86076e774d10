#pragma once

// We hand Halide finished loop nests as statements, and use only its back end. Its front end would treat
// floats as real numbers, index in 32 bits, and spend most of the compile time finding bounds that we already
// know.

#include <Halide.h>

#include "opsmith/base/target.h"
#include "opsmith/codegen/math/value.h"

namespace opsmith::detail {

// `Halide::Internal` changes without notice. In 22, `For::make` takes a maximum where 21 takes an extent, and
// has the same types, so every loop would compile and run once too often.
static_assert(HALIDE_VERSION_MAJOR == 21, "opsmith needs Halide 21");

namespace hl = Halide;
namespace ir = Halide::Internal;

/// Halide's own errors become ours.
void with_halide(const std::string& name, const std::function<void()>& work);

/// The 16-bit floats are u16 here.
hl::Type halide_type(DType dtype, int lanes = 1);
/// Broadcasts a scalar.
hl::Expr spread(const hl::Expr& expr, int lanes);

/// Straight-line code that is being written.
class Block {
 public:
  /// `names` counts the variables of the whole function.
  Block(Target target, int& names) : target_(target), names_(&names) {}

  Target target() const { return target_; }

  /// Evaluates `expr` at this point.
  Value define(const hl::Expr& expr, DType dtype);
  Value constant(Number value, DType dtype);
  static hl::Expr variable(const Value& value);
  std::string new_name();

  /// Puts the rest of the block inside what `wrap` makes of it.
  void enclose_rest(std::function<ir::Stmt(ir::Stmt)> wrap);
  void run(const ir::Stmt& statement);
  void let(const std::string& name, const hl::Expr& value) { items_.push_back({name, value, {}}); }

  /// What `write` adds to the block, taken back out as one expression or statement.
  hl::Expr nested_expr(const std::function<hl::Expr()>& write);
  ir::Stmt nested_statement(const std::function<void()>& write);

 private:
  struct Item {
    std::string name;
    hl::Expr value;
    std::function<ir::Stmt(ir::Stmt)> wrap;  // For an item that is no definition.
  };

  Target target_;
  int* names_;
  std::vector<Item> items_;
};

hl::Expr load_from(const std::string& buffer, hl::Type element, const hl::Expr& index,
                   const hl::Expr& mask = {});
ir::Stmt store_to(const std::string& buffer, const hl::Expr& value, const hl::Expr& index,
                  const hl::Expr& mask = {});
/// `lanes` consecutive positions.
hl::Expr consecutive(const hl::Expr& first, int lanes);
ir::Stmt counted_loop(const std::string& name, const hl::Expr& count, const ir::Stmt& body);
/// A small buffer that LLVM keeps in registers if its indices are constant.
ir::Stmt with_registers(const std::string& name, hl::Type element, int count, const ir::Stmt& body);
hl::Expr intrinsic(hl::Type type, ir::Call::IntrinsicOp op, const std::vector<hl::Expr>& arguments);
hl::Expr in_any_lane(const Value& condition);

}  // namespace opsmith::detail
