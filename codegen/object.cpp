#include "opsmith/codegen/object.h"

#include "opsmith/base/text.h"
#include "opsmith/codegen/task_function.h"
#include "opsmith/runtime/routines.h"

namespace opsmith::detail {
namespace {

hl::Target halide_target(Target target) {
  switch (target) {
    case Target::x86_64_v2: return hl::Target("x86-64-linux-no_runtime-sse41");
    case Target::x86_64_v3: return hl::Target("x86-64-linux-no_runtime-sse41-avx-avx2-fma-f16c");
    case Target::x86_64_v4:
      return hl::Target("x86-64-linux-no_runtime-sse41-avx-avx2-fma-f16c-avx512-avx512_skylake");
    default: return hl::Target("arm-64-linux-no_runtime");
  }
}

hl::Expr array_of(const std::vector<hl::Expr>& items) {
  return ir::Call::make(hl::Handle(), ir::Call::make_struct, items, ir::Call::Intrinsic);
}

/// `<name>_run`: it opens the embedded plan, and hands its own arguments to the runtime's executor.
ir::LoweredFunc entry_function(const Plan& plan) {
  std::vector<hl::Argument> arguments;
  const auto next_argument = [&](hl::Type type) {
    arguments.push_back(scalar_argument(formatted("argument{}", arguments.size()), type));
    return ir::Variable::make(type, arguments.back().name);
  };
  std::vector<hl::Expr> pointers(plan.parameters.size());
  std::vector<hl::Expr> sizes(plan.symbols.size());
  std::vector<hl::Expr> functions;
  for (hl::Expr& pointer : pointers) pointer = next_argument(hl::Handle());
  for (hl::Expr& size : sizes) size = next_argument(hl::Int(64));
  for (const std::string& name : plan.functions()) {
    functions.push_back(find_routine(name) != nullptr ? ir::make_zero(hl::Handle())
                                                      : ir::Variable::make(hl::Handle(), "::" + name));
  }

  const std::string text = serialize(plan);
  const hl::Expr hash = ir::make_const(
      hl::UInt(64), static_cast<uint64_t>(std::stoull(content_hash(text).substr(0, 16), nullptr, 16)));
  const hl::Expr executor = ir::Variable::make(hl::Handle(), "executor");
  const hl::Expr status = ir::Variable::make(hl::Int(32), "status");
  const hl::Expr open =
      ir::Call::make(hl::Handle(), "opsmith_open_v1", {ir::StringImm::make(text), hash}, ir::Call::Extern);
  const hl::Expr run =
      ir::Call::make(hl::Int(32), "opsmith_run_v1",
                     {executor, array_of(functions), array_of(pointers), array_of(sizes)}, ir::Call::Extern);
  // A failed assertion returns its second operand.
  const ir::Stmt body = ir::LetStmt::make(
      "executor", open,
      ir::Block::make(ir::AssertStmt::make(hl::reinterpret<uint64_t>(executor) != 0, 1),
                      ir::LetStmt::make("status", run, ir::AssertStmt::make(status == 0, status))));
  return {plan.name + "_run", arguments, body, hl::LinkageType::External};
}

std::string compile_module(const Program& program, Plan& plan) {
  std::unordered_map<const Stage*, int> positions;
  for (int i = 0; i < std::ssize(program.buffers); ++i) positions[stage_of(program.buffers[i])] = i;

  hl::Module module(plan.name, halide_target(plan.target));
  module.set_any_strict_float(true);
  int function_count = 0;
  for (const ProgramStep& step : program.steps) {
    Launch& launch = plan.launches.emplace_back();
    if (step.verdict) {
      launch.verdict = {positions.at(stage_of(*step.verdict)), (*step.verdict)->failure.value_or("")};
    }
    for (const LoopNest& nest : step.variants) {
      Variant& variant = launch.variants.emplace_back(Variant{.when = nest.when});
      const std::vector<Tensor> buffers = shared_buffers(nest);
      for (const Tensor& buffer : buffers) variant.buffers.push_back(positions.at(stage_of(buffer)));
      if (const std::optional<RoutineCall>& call = nest.routine) {
        variant = {nest.when, call->name, variant.buffers, call->sizes, call->tasks, call->scratch_bytes};
      } else {
        variant.function = formatted("{}_task{}", plan.name, function_count++);
        module.append(lower_nest(nest, buffers, plan.target, variant));
      }
    }
  }
  module.append(entry_function(plan));
  const hl::Buffer<uint8_t> object = module.compile_to_buffer();
  return {reinterpret_cast<const char*>(object.data()), object.size_in_bytes()};
}

}  // namespace

std::string compile_object(const Program& program, Plan& plan) {
  std::string object;
  std::exception_ptr failure;
  // Halide's passes and destructors recurse once per instruction.
  ir::run_with_large_stack([&] {
    try {
      object = compile_module(program, plan);
    } catch (const hl::Error& error) {
      const bool is_wanted = std::getenv("OPSMITH_DEBUG") != nullptr;
      failure = std::make_exception_ptr(
          InternalError(formatted("the code for `{}` was rejected; {}", plan.name,
                                  is_wanted ? error.what() : "OPSMITH_DEBUG=1 shows why")));
    } catch (...) {
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
  return object;
}

}  // namespace opsmith::detail
