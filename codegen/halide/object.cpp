#include "opsmith/codegen/halide/object.h"

#include <algorithm>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "opsmith/codegen/halide/gpu_kernel.h"
#include "opsmith/codegen/halide/plan_loops.h"
#include "opsmith/codegen/halide/task_function.h"
#include "opsmith/schedules/fusion/assertions.h"

namespace opsmith::detail {
namespace {

hl::Target halide_target(Target target) {
  switch (target) {
    case Target::x86_64_v2: return hl::Target("x86-64-linux-no_runtime-sse41");
    case Target::x86_64_v3: return hl::Target("x86-64-linux-no_runtime-sse41-avx-avx2-fma-f16c");
    case Target::x86_64_v4:
      return hl::Target("x86-64-linux-no_runtime-sse41-avx-avx2-fma-f16c-avx512-avx512_skylake");
    case Target::zen4: return halide_target(Target::x86_64_v4).with_feature(hl::Target::AVX512_Zen4);
    case Target::sapphire_rapids:
      return halide_target(Target::x86_64_v4).with_feature(hl::Target::AVX512_SapphireRapids);
    case Target::aarch64_dotprod: return halide_target(Target::aarch64).with_feature(hl::Target::ARMDotProd);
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
    functions.push_back(plan.is_in_an_object(name) ? ir::Variable::make(hl::Handle(), "::" + name)
                                                   : ir::make_zero(hl::Handle()));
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

using Positions = std::unordered_map<const Stage*, int>;

Positions positions_of(const std::vector<Tensor>& buffers) {
  Positions positions;
  for (int i = 0; i < std::ssize(buffers); ++i) positions[stage_of(buffers[i])] = i;
  return positions;
}

/// What a tile-fused kernel keeps in its scratch memory has no position.
std::vector<int> written_positions(const FusedKernel& kernel, const Positions& positions) {
  std::vector<int> written;
  for (const Group& group : kernel.groups) {
    for (const Tensor& output : group.outputs()) {
      const auto position = positions.find(stage_of(output));
      if (position != positions.end() && std::ranges::count(written, position->second) == 0) {
        written.push_back(position->second);
      }
    }
  }
  return written;
}

/// Adds a function to the module for each nest that is no routine.
std::vector<Variant> add_variants(hl::Module& module, const std::vector<LoopNest>& nests,
                                  const Positions& positions, Target target) {
  std::vector<Variant> variants;
  for (const LoopNest& nest : nests) {
    Variant& variant = variants.emplace_back(Variant{.when = nest.when, .continues = nest.continues});
    const std::vector<Tensor> buffers = shared_buffers(nest);
    for (const Tensor& buffer : buffers) variant.buffers.push_back(positions.at(stage_of(buffer)));
    if (const std::optional<RoutineCall>& call = nest.routine) {
      variant.function = call->name;
      variant.sizes = call->sizes;
      variant.tasks = call->tasks;
      variant.scratch_bytes = call->scratch_bytes;
    } else {
      variant.function = formatted("{}_task{}", module.name(), module.functions().size());
      for (const ir::LoweredFunc& function : lower_nest(nest, buffers, target, variant)) {
        module.append(function);
      }
    }
  }
  return variants;
}

std::string object_of(const hl::Module& module) {
  const hl::Buffer<uint8_t> bytes = module.compile_to_buffer();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size_in_bytes()};
}

std::string assembly_text_of(const hl::Module& module) {
  const ir::TemporaryFile file("opsmith", ".s");
  module.compile({{hl::OutputFileType::assembly, file.pathname()}});
  return read_file(file.pathname());
}

/// The code of the functions that `fill` adds.
std::string compile_module(const std::string& name, Target target,
                           const std::function<void(hl::Module&)>& fill,
                           std::string (*emit)(const hl::Module&) = object_of) {
  std::string object;
  with_halide(name, [&] {
    hl::Module module(name, halide_target(target));
    module.set_any_strict_float(true);
    fill(module);
    if (!module.functions().empty()) object = emit(module);
  });
  return object;
}

}  // namespace

std::string compile_object(const ScheduledProgram& program, Plan& plan, Device device) {
  const Positions positions = positions_of(program.buffers);
  return compile_module(plan.name, plan.target, [&](hl::Module& module) {
    PlanLoops loops;
    for (const auto& [kernel, variants, offers, on_gpu] : program.launches) {
      Launch launch;
      for (const LoopNest& nest : on_gpu.nests) {
        const std::string name = formatted("{}_gpu{}", plan.name, plan.device_code.size());
        const LaunchCode code = compile_gpu_kernel(nest, program.buffers, name, device);
        launch.variants.emplace_back(code.variants[0]).continues = &nest != &on_gpu.nests.back();
        plan.device_code[name] = code.object;
      }
      std::ranges::copy(add_variants(module, variants, positions, plan.target),
                        std::back_inserter(launch.variants));
      if (device != Device::cpu) launch.outputs = written_positions(kernel, positions);
      if (const std::optional<Tensor> assertion = assertion_of(kernel.groups[0])) {
        launch.assertion = {positions.at(stage_of(*assertion)), (*assertion)->failure.value_or("")};
      }
      plan.steps.emplace_back(std::move(launch));
      loops.after(kernel, plan, positions);
    }
    module.append(entry_function(plan));
  });
}

LaunchCode compile_launch(const std::vector<LoopNest>& nests, const std::vector<Tensor>& buffers,
                          const std::string& name, Target target) {
  // The last variant is the general one, unless it is only the end of a chain that stands in for the first.
  const bool ends_chain = nests.size() > 1 && nests.end()[-2].continues;
  LaunchCode code{.rule = (ends_chain ? nests.front() : nests.back()).rule};
  code.object = compile_module(name, target, [&](hl::Module& module) {
    code.variants = add_variants(module, nests, positions_of(buffers), target);
  });
  return code;
}

std::string assembly_of(const std::vector<LoopNest>& nests, const std::vector<Tensor>& buffers,
                        const std::string& name, Target target) {
  const auto fill = [&](hl::Module& module) { add_variants(module, nests, positions_of(buffers), target); };
  const std::string text = compile_module(name, target, fill, assembly_text_of);
  return text.empty() ? "# It is a routine of the runtime's, and has no code of its own.\n" : text;
}

}  // namespace opsmith::detail
