#include "opsmith/codegen/task_function.h"

#include "opsmith/base/memory.h"
#include "opsmith/base/text.h"
#include "opsmith/codegen/step.h"

namespace opsmith::detail {
namespace {

void write_with(const Dim& variable, const hl::Expr& value, Scope& scope, Block& block,
                const std::function<void()>& write) {
  block.run(scope.with(variable, value, [&] { return block.nested_statement(write); }));
}

void write_loop(const Dim& index, Scope& scope, Block& block, const std::function<void()>& write_turn) {
  const std::string counter = block.new_name();
  const hl::Expr count = scope.index(extent_of(index));
  const hl::Expr value = hl::cast<int64_t>(ir::Variable::make(hl::Int(32), counter));
  block.run(counted_loop(counter, count,
                         scope.with(index, value, [&] { return block.nested_statement(write_turn); })));
}

void write_body(const Body& body, Scope& scope, Block& block) {
  for (const Statement& statement : body) {
    if (const auto* loop = std::get_if<Loop>(&statement)) {
      write_loop(loop->index, scope, block, [&] { write_body(loop->body, scope, block); });
    } else if (const auto* branch = std::get_if<Branch>(&statement)) {
      const hl::Expr chosen = write_scalar(branch->choice.value, scope, block);
      const hl::Expr is_in_range = chosen >= 0 && chosen < scope.index(extent_of(branch->choice.index));
      const auto write_branch = [&] {
        return block.nested_statement([&] { write_body(branch->body, scope, block); });
      };
      block.run(ir::IfThenElse::make(is_in_range, scope.with(branch->choice.index, chosen, write_branch)));
    } else {
      block.run(block.nested_statement([&] { write_step(std::get<Step>(statement), scope, block); }));
    }
  }
}

/// The body for one tile, whose place in the grid is `point`.
void write_tile(const LoopNest& nest, const std::vector<Dim>& point, size_t axis, Scope& scope,
                Block& block) {
  if (axis == point.size()) {
    write_body(nest.body, scope, block);
  } else {
    write_with(nest.grid[axis], scope.index(point[axis]), scope, block,
               [&] { write_tile(nest, point, axis + 1, scope, block); });
  }
}

}  // namespace

hl::Argument scalar_argument(const std::string& name, hl::Type type) {
  return {name, hl::Argument::InputScalar, type, 0, {}};
}

ir::LoweredFunc lower_nest(const LoopNest& nest, const std::vector<Tensor>& buffers, Target target,
                           Variant& variant) {
  int names = 0;
  Block block(target, names);
  Scope scope;
  ir::Stmt body = block.nested_statement([&] {
    for (int i = 0; i < std::ssize(buffers); ++i) {
      block.let(scope.add_buffer(buffers[i], Scope::Storage::shared), load_from("buffers", hl::Handle(), i));
    }
    const hl::Expr scratch = hl::reinterpret<int64_t>(ir::Variable::make(hl::Handle(), "scratch"));
    for (const Tensor& buffer : nest.scratch) {
      block.let(scope.add_buffer(buffer, Scope::Storage::scratch),
                hl::reinterpret(hl::Handle(), scratch + scope.index(variant.scratch_bytes)));
      const Dim bytes = buffer.shape().element_count() * size_of(buffer.dtype());
      variant.scratch_bytes = variant.scratch_bytes + (ceil_div(bytes, cache_line_bytes) * cache_line_bytes);
    }
    for (const Tensor& buffer : nest.registers) {
      block.enclose_rest(
          [name = scope.add_buffer(buffer, Scope::Storage::registers), buffer](const ir::Stmt& rest) {
            return with_registers(name, halide_type(memory_dtype(buffer.dtype())),
                                  static_cast<int>(buffer.shape()[0].evaluate()), rest);
          });
    }
    const Dim tiles = product_of(extents_of(nest.grid));
    variant.tasks = ceil_div(tiles, nest.tiles_per_task);
    const Dim task = new_index("task", variant.tasks);
    const Dim first = task * nest.tiles_per_task;
    const Dim turn =
        new_index("tile", nest.tiles_per_task == 1 ? 1 : min(nest.tiles_per_task, tiles - first));
    write_with(task, ir::Variable::make(hl::Int(64), "task"), scope, block, [&] {
      write_loop(turn, scope, block,
                 [&] { write_tile(nest, unflatten(first + turn, extents_of(nest.grid)), 0, scope, block); });
    });
  });

  Substitution spell_out;
  for (const auto& [symbol, value] : nest.named_sizes) spell_out.set(symbol, spell_out(value));
  variant.sizes = spell_out(scope.sizes());
  variant.tasks = spell_out(variant.tasks);
  variant.scratch_bytes = spell_out(variant.scratch_bytes);
  for (int slot = 0; slot < std::ssize(variant.sizes); ++slot) {
    body = ir::LetStmt::make(Scope::size_name(slot), load_from("sizes", hl::Int(64), slot), body);
  }
  const std::vector<hl::Argument> arguments = {
      scalar_argument("buffers", hl::Handle()), scalar_argument("sizes", hl::Handle()),
      scalar_argument("scratch", hl::Handle()), scalar_argument("task", hl::Int(64))};
  return {variant.function, arguments, body, hl::LinkageType::External};
}

}  // namespace opsmith::detail
