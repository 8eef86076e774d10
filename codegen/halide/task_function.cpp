// A loop nest becomes a Halide function that runs one task:
//
//   int name(void** buffers, int64_t* sizes, void* scratch, int64_t task) {
//     for each of the task's tiles:  the grid's indices = that tile's;  the body
//   }
//
// step.cpp writes the vector steps. The executor evaluates the sizes and the number of tasks.

#include "opsmith/codegen/halide/task_function.h"

#include "opsmith/base/memory.h"
#include "opsmith/base/text.h"
#include "opsmith/codegen/halide/step.h"

namespace opsmith::detail {
namespace {

class NestWriter {
 public:
  NestWriter(const LoopNest& nest, const std::vector<Tensor>& buffers, Target target, Variant& variant)
      : nest_(nest), buffers_(buffers), variant_(variant), block_(target, names_) {}

  std::vector<ir::LoweredFunc> write_for_cpu() {
    const Dim tiles = product_of(extents_of(nest_.grid));
    const Dim task = new_index("task", ceil_div(tiles, nest_.tiles_per_task));
    const Dim first = task * nest_.tiles_per_task;
    const Dim iteration =
        new_index("tile", nest_.tiles_per_task == 1 ? 1 : min(nest_.tiles_per_task, tiles - first));
    add_function(variant_.function, {task},
                 [&] { write_loop(iteration, [&] { write_tile(first + iteration); }); });
    note_sizes(extent_of(task));
    return functions_;
  }

  ir::Stmt write_for_gpu(const std::string& block_name, const std::string& thread_name) {
    const std::vector<Dim> coordinates = {new_index("block", product_of(extents_of(nest_.grid))),
                                          nest_.thread.value_or(0)};
    std::vector<std::function<hl::Expr()>> values;
    for (const std::string& name : {block_name, thread_name}) {
      values.emplace_back([name] { return hl::cast<int64_t>(ir::Variable::make(hl::Int(32), name)); });
    }
    ir::Stmt body = block_.nested_statement([&] {
      for (const Tensor& buffer : buffers_) scope_.add_buffer(buffer, Scope::Storage::shared);
      for (const Tensor& buffer : nest_.scratch) scope_.add_buffer(buffer, Scope::Storage::scratch);
      declare_registers();
      write_with(coordinates, values, [&] { write_tile(coordinates[0]); });
    });
    note_sizes(extent_of(coordinates[0]));
    return body;
  }

 private:
  void write_tile(const Dim& number) {
    std::vector<std::function<hl::Expr()>> point;
    for (const Dim& position : unflatten(number, extents_of(nest_.grid))) {
      point.emplace_back([this, position] { return scope_.index(position); });
    }
    write_with(nest_.grid, point, [&] { write_body(nest_.body); });
  }

  void note_sizes(const Dim& tasks) {
    Substitution spell_out;
    for (const auto& [symbol, value] : nest_.named_sizes) spell_out.set(symbol, spell_out(value));
    variant_.sizes = spell_out(scope_.sizes());
    variant_.tasks = spell_out(tasks);
    variant_.scratch_bytes = spell_out(variant_.scratch_bytes);
  }

  /// It takes the nest's buffers, sizes and scratch memory, and then a value for each of `variables`.
  void add_function(const std::string& name, const std::vector<Dim>& variables,
                    const std::function<void()>& write) {
    std::vector<hl::Argument> arguments;
    for (const char* pointer : pointer_names) arguments.push_back(scalar_argument(pointer, hl::Handle()));
    std::vector<std::function<hl::Expr()>> values;
    while (values.size() < variables.size()) {
      arguments.push_back(scalar_argument(block_.new_name(), hl::Int(64)));
      values.emplace_back([own = arguments.back().name] { return ir::Variable::make(hl::Int(64), own); });
    }
    ir::Stmt body = scope_.afresh([&] {
      return block_.nested_statement([&] {
        declare_buffers();
        write_with(variables, values, write);
      });
    });
    for (int slot = 0; slot < std::ssize(scope_.sizes()); ++slot) {
      body = ir::LetStmt::make(Scope::size_name(slot), load_from("sizes", hl::Int(64), slot), body);
    }
    functions_.emplace_back(name, arguments, body, hl::LinkageType::External);
  }

  void declare_buffers() {
    for (int i = 0; i < std::ssize(buffers_); ++i) {
      block_.let(scope_.add_buffer(buffers_[i], Scope::Storage::shared),
                 load_from("buffers", hl::Handle(), i));
    }
    const hl::Expr scratch = hl::reinterpret<int64_t>(ir::Variable::make(hl::Handle(), "scratch"));
    Dim offset;
    for (const Tensor& buffer : nest_.scratch) {
      block_.let(scope_.add_buffer(buffer, Scope::Storage::scratch),
                 hl::reinterpret(hl::Handle(), scratch + scope_.index(offset)));
      const Dim bytes = buffer.shape().element_count() * size_of(buffer.dtype());
      offset = offset + ((ceil_div(bytes, cache_line_bytes) + 1) * cache_line_bytes);  // A tail may overhang.
    }
    variant_.scratch_bytes = offset;
    for (const Tensor& table : tables_in(nest_)) {
      // A string is the one constant that Halide hands to LLVM as plain read-only bytes.
      const Array& elements = table->as<Table>()->elements;
      block_.let(scope_.add_buffer(table, Scope::Storage::shared),
                 ir::StringImm::make({static_cast<const char*>(elements.bytes()), elements.byte_size()}));
    }
    declare_registers();
  }

  void declare_registers() {
    for (const Tensor& buffer : nest_.registers) {
      block_.enclose_rest(
          [name = scope_.add_buffer(buffer, Scope::Storage::registers), buffer](const ir::Stmt& rest) {
            return with_registers(name, halide_type(memory_dtype(buffer.dtype())),
                                  static_cast<int>(buffer.shape()[0].evaluate()), rest);
          });
    }
  }

  /// Each value is worked out when the variables before it have theirs.
  void write_with(std::span<const Dim> variables, std::span<const std::function<hl::Expr()>> values,
                  const std::function<void()>& write) {
    if (variables.empty()) {
      write();
      return;
    }
    block_.run(scope_.with(variables[0], values[0](), [&] {
      return block_.nested_statement([&] { write_with(variables.subspan(1), values.subspan(1), write); });
    }));
  }

  void write_loop(const Dim& index, const std::function<void()>& write_iteration) {
    const std::string counter = block_.new_name();
    const hl::Expr count = scope_.index(extent_of(index));
    const hl::Expr value = hl::cast<int64_t>(ir::Variable::make(hl::Int(32), counter));
    block_.run(counted_loop(
        counter, count, scope_.with(index, value, [&] { return block_.nested_statement(write_iteration); })));
  }

  ir::Stmt statement_of(const Body& body) {
    return block_.nested_statement([&] { write_body(body); });
  }

  void write(const Step& step) {
    block_.run(block_.nested_statement([&] { write_step(step, scope_, block_); }));
  }

  void write(const Loop& loop) {
    write_loop(loop.index, [&] { write_body(loop.body); });
  }

  void write(const If& branch) { write_if(scope_.index(branch.margin) >= 0, branch.then, branch.otherwise); }

  void write(const IfAnyLane& branch) {
    write_if(write_condition(branch, scope_, block_), branch.if_any, branch.if_none);
  }

  void write_if(const hl::Expr& condition, const Body& then, const Body& otherwise) {
    const ir::Stmt first = statement_of(then);
    block_.run(ir::IfThenElse::make(condition, first, statement_of(otherwise)));
  }

  void write(const IfInRange& branch) {
    const hl::Expr value = write_scalar(branch.checked.value, scope_, block_);
    const hl::Expr is_in_range = value >= 0 && value < scope_.index(extent_of(branch.checked.index));
    block_.run(ir::IfThenElse::make(
        is_in_range, scope_.with(branch.checked.index, value, [&] { return statement_of(branch.body); })));
  }

  void write(const Barrier&) {
    block_.run(ir::Evaluate::make(ir::Call::make(hl::Int(32), ir::Call::gpu_thread_barrier,
                                                 {int{ir::CodeGen_GPU_Dev::Shared}}, ir::Call::Intrinsic)));
  }

  ir::Stmt call_of(const std::string& name, const std::vector<Dim>& variables) {
    std::vector<hl::Expr> arguments;
    for (const char* pointer : pointer_names) arguments.push_back(ir::Variable::make(hl::Handle(), pointer));
    for (const Dim& variable : variables) arguments.push_back(scope_.index(variable));
    return ir::Evaluate::make(ir::Call::make(hl::Int(32), name, arguments, ir::Call::Extern));
  }

  /// Halide cannot tell LLVM not to inline a function, but LLVM never inlines one that calls itself. So this
  /// one does, if its scratch memory is at an address that none has.
  void write(const NoInline& call) {
    const std::string name = variant_.function + block_.new_name();
    const std::vector<Dim> variables = scope_.variables();
    add_function(name, variables, [&] {
      const hl::Expr scratch = hl::reinterpret<int64_t>(ir::Variable::make(hl::Handle(), "scratch"));
      block_.run(ir::IfThenElse::make(scratch == 1, call_of(name, variables)));
      write_body(call.body);
    });
    block_.run(call_of(name, variables));
  }

  void write_body(const Body& body) {
    for (const Statement& statement : body) {
      visit_statement(statement, [&](const auto& kind) { this->write(kind); });
    }
  }

  static constexpr const char* pointer_names[] = {"buffers", "sizes", "scratch"};

  const LoopNest& nest_;
  const std::vector<Tensor>& buffers_;
  Variant& variant_;
  int names_ = 0;
  Block block_;
  Scope scope_;
  std::vector<ir::LoweredFunc> functions_;
};

}  // namespace

hl::Argument scalar_argument(const std::string& name, hl::Type type) {
  return {name, hl::Argument::InputScalar, type, 0, {}};
}

std::vector<ir::LoweredFunc> lower_nest(const LoopNest& nest, const std::vector<Tensor>& buffers,
                                        Target target, Variant& variant) {
  return NestWriter(nest, buffers, target, variant).write_for_cpu();
}

ir::Stmt lower_gpu_nest(const LoopNest& nest, const std::vector<Tensor>& buffers, const std::string& block,
                        const std::string& thread, Variant& variant) {
  // The plainest CPU's arithmetic needs no instruction that a GPU lacks.
  return NestWriter(nest, buffers, Target::x86_64_v2, variant).write_for_gpu(block, thread);
}

}  // namespace opsmith::detail
