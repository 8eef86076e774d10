// As for the CPU, Halide gets a finished statement. Its own GPU runtime is not used: that makes a context of
// its own, caps a kernel at 64 registers, and allocates at each launch.

#include "opsmith/codegen/halide/gpu_kernel.h"

#include "opsmith/base/text.h"
#include "opsmith/codegen/halide/scope.h"
#include "opsmith/codegen/halide/task_function.h"
#include "opsmith/schedules/gpu/nest.h"

namespace opsmith::detail {
namespace {

// Halide takes shared memory to start at 0, and has no way to name a symbol. So a kernel reads its start from
// a special register that it has no other use for, and the symbol is then written in that one's place.
constexpr const char* stand_in = "envreg0";
constexpr const char* shared_symbol = "opsmith_shared";

/// In units of `shared_alignment`, which shows LLVM that its loads may be joined.
hl::Expr start_of_shared_memory(Device device) {
  if (device != Device::cuda) return int64(0);
  const std::string name = formatted("llvm.nvvm.read.ptx.sreg.{}", stand_in);
  const hl::Expr address = ir::Call::make(hl::UInt(32), name, {}, ir::Call::PureExtern);
  return hl::cast<int64_t>(address / static_cast<int>(shared_alignment));
}

std::string with_shared_symbol(std::string ptx) {
  const std::string name = formatted("%{}", stand_in);
  if (ptx.find(name) == std::string::npos) return ptx;
  for (size_t at = 0; (at = ptx.find(name, at)) != std::string::npos;) {
    ptx.replace(at, name.size(), shared_symbol);
  }
  return ptx.insert(ptx.find(".visible .entry"),
                    formatted(".extern .shared .align {} .b8 {}[];\n", shared_alignment, shared_symbol));
}

/// Where one of the nest's buffers lies.
struct Place {
  std::string memory;
  hl::Expr first_element;
};

/// Puts buffers at their offsets, and keeps each float operation as it was written.
class ForDevice : public ir::IRMutator {
 public:
  ForDevice(Device device, std::map<std::string, Place> places)
      : device_(device), places_(std::move(places)) {}

  bool uses_f64() const { return uses_f64_; }

  using IRMutator::mutate;
  hl::Expr mutate(const hl::Expr& expr) override {
    uses_f64_ |= expr.defined() && expr.type() == hl::Float(64);
    return IRMutator::mutate(expr);
  }

 protected:
  using IRMutator::visit;

  hl::Expr visit(const ir::Load* load) override {
    if (!places_.contains(load->name)) return IRMutator::visit(load);
    const Place& place = places_.at(load->name);
    return ir::Load::make(load->type, place.memory, index_in(place, load->index), {}, {}, load->predicate,
                          alignment_of(load->index));
  }

  ir::Stmt visit(const ir::Store* store) override {
    if (!places_.contains(store->name)) return IRMutator::visit(store);
    const Place& place = places_.at(store->name);
    return ir::Store::make(place.memory, mutate(store->value), index_in(place, store->index), {},
                           store->predicate, alignment_of(store->index));
  }

  /// Halide's OpenCL C misspells an infinity, and writes every constant with the digits of an f32.
  hl::Expr visit(const ir::FloatImm* number) override {
    const DType dtype = number->type.bits() == 32 ? f32 : f64;
    return ir::Reinterpret::make(
        number->type, ir::UIntImm::make(hl::UInt(number->type.bits()), to_bits(number->value, dtype)));
  }

  /// It also misspells a negative number or a bool that has been given a name, so those are written in place.
  ir::Stmt visit(const ir::LetStmt* let) override {
    return note_constant(let->name, let->value) ? mutate(let->body) : IRMutator::visit(let);
  }

  hl::Expr visit(const ir::Variable* variable) override {
    return constants_.contains(variable->name) ? constants_.at(variable->name) : variable;
  }

  /// The only plain sum of floats is that of `multiply_add`.
  hl::Expr visit(const ir::Add* add) override {
    const auto* product = add->a.as<ir::Mul>();
    if (!add->type.is_float() || product == nullptr) return IRMutator::visit(add);
    return call(device_ == Device::cuda ? "llvm.nvvm.fma.rn" : "fma", add->type,
                {product->a, product->b, add->b});
  }

  /// Halide would tell LLVM that a float which is selected is never a NaN.
  hl::Expr visit(const ir::Select* select) override {
    if (!select->type.is_float() || device_ != Device::cuda) return IRMutator::visit(select);
    const auto bits = [&](const hl::Expr& x) {
      return hl::reinterpret(hl::UInt(x.type().bits()), mutate(x));
    };
    return hl::reinterpret(select->type, ir::Select::make(mutate(select->condition), bits(select->true_value),
                                                          bits(select->false_value)));
  }

  /// Halide lets NVIDIA's back end fuse a plain product, and approximate a quotient or a root. Its library
  /// flushes subnormals.
  hl::Expr visit(const ir::Call* node) override {
    const bool inverts_a_bool = node->is_intrinsic(ir::Call::bitwise_not) && node->type.is_bool();
    if (inverts_a_bool) return ir::Not::make(mutate(node->args[0]));  // In C, `~true` is true.
    if (device_ != Device::cuda) return IRMutator::visit(node);
    if (node->is_intrinsic(ir::Call::strict_mul)) return call("llvm.nvvm.mul.rn", node->type, node->args);
    if (node->is_intrinsic(ir::Call::strict_div)) return call("llvm.nvvm.div.rn", node->type, node->args);
    const std::string stem = node->name.substr(0, node->name.find("_f"));
    if (stem == "sqrt") return call("llvm.nvvm.sqrt.rn", node->type, node->args);
    if (stem == "floor" || stem == "ceil" || stem == "trunc") {
      return call("llvm.nvvm." + stem, node->type, node->args);
    }
    return IRMutator::visit(node);
  }

  /// A kernel has no constant data, so a table becomes a chain of selects.
  hl::Expr visit(const ir::Let* let) override {
    if (note_constant(let->name, let->value)) return mutate(let->body);
    const ir::Call* table = ir::Call::as_intrinsic(let->value, {ir::Call::make_struct});
    if (table == nullptr) return IRMutator::visit(let);
    const hl::Expr index = mutate(let->body.as<ir::Load>()->index);
    hl::Expr entry = table->args[0];
    for (int i = 1; i < std::ssize(table->args); ++i) {
      entry = ir::Select::make(index == i, table->args[i], entry);
    }
    return entry;
  }

 private:
  hl::Expr index_in(const Place& place, const hl::Expr& index) {
    const auto* ramp = index.as<ir::Ramp>();
    return consecutive(mutate(ramp != nullptr ? ramp->base : index) + place.first_element,
                       index.type().lanes());
  }

  /// A step has several lanes only where they are aligned.
  static ir::ModulusRemainder alignment_of(const hl::Expr& index) { return {index.type().lanes(), 0}; }

  bool note_constant(const std::string& name, const hl::Expr& value) {
    const auto* variable = value.as<ir::Variable>();
    const bool is_constant = value.as<ir::IntImm>() != nullptr || value.as<ir::UIntImm>() != nullptr ||
                             (variable != nullptr && constants_.contains(variable->name));
    if (is_constant) constants_[name] = mutate(value);
    return is_constant;
  }

  hl::Expr call(std::string name, hl::Type type, std::vector<hl::Expr> arguments) {
    for (hl::Expr& argument : arguments) argument = hl::cast(type, mutate(argument));
    if (device_ == Device::cuda) name += type.bits() == 32 ? ".f" : ".d";
    return ir::Call::make(type, name, arguments, ir::Call::PureExtern);
  }

  Device device_;
  std::map<std::string, Place> places_;
  std::map<std::string, hl::Expr> constants_;
  bool uses_f64_ = false;
};

ir::Stmt for_each(const std::string& name, ir::ForType kind, const ir::Stmt& body) {
  return ir::For::make(name, 0, INT32_MAX, kind, hl::Partition::Never, hl::DeviceAPI::Default_GPU, body);
}

std::string source_of(const ir::Stmt& body, const std::string& name,
                      const std::vector<ir::DeviceArgument>& arguments, Device device, bool uses_f64) {
  hl::Target target(device == Device::cuda ? "x86-64-linux-cuda-cuda_capability_70" : "x86-64-linux-opencl");
  target.set_feature(hl::Target::CLDoubles, uses_f64);
  const auto back_end =
      device == Device::cuda ? ir::new_CodeGen_PTX_Dev(target) : ir::new_CodeGen_OpenCL_Dev(target);
  back_end->init_module();
  back_end->add_kernel(body, name, arguments);
  const std::vector<char> text = back_end->compile_to_src();
  return with_shared_symbol({text.begin(), std::ranges::find(text, '\0')});
}

}  // namespace

LaunchCode compile_gpu_kernel(const LoopNest& nest, const std::vector<Tensor>& buffers,
                              const std::string& name, Device device) {
  LaunchCode code{.variants = {{.function = name, .device = device}}, .rule = nest.rule};
  Variant& variant = code.variants[0];
  variant.threads = static_cast<int>(extent_of(nest.thread.value_or(0)).evaluate());
  const std::vector<Tensor> used = shared_buffers(nest);
  with_halide(name, [&] {
    const std::string block = name + ir::gpu_block_name(0);
    const std::string thread = name + ir::gpu_thread_name(0);
    ir::Stmt body = lower_gpu_nest(nest, used, block, thread, variant);

    std::vector<ir::DeviceArgument> arguments;
    std::map<std::string, Place> places;
    for (const Tensor& buffer : used) {
      const hl::Type element = halide_type(memory_dtype(buffer.dtype()));
      variant.buffers.push_back(
          static_cast<int>(std::ranges::find(buffers, stage_of(buffer), stage_of) - buffers.begin()));
      const std::string own = Scope::buffer_name(places.size());
      arguments.emplace_back(own, /*is_buffer=*/true, hl::MemoryType::Auto, element, 0);
      places[own] = {own, ir::Variable::make(hl::Int(64), own + "_first")};
    }
    const auto add_number = [&](const std::string& own) {
      arguments.emplace_back(own, /*is_buffer=*/false, hl::MemoryType::Auto, hl::Int(64), 0);
    };
    for (size_t i = 0; i < used.size(); ++i) add_number(Scope::buffer_name(i) + "_first");
    for (size_t i = 0; i < variant.sizes.size(); ++i) add_number(Scope::size_name(i));
    for (const Tensor& buffer : nest.scratch) {
      const int64_t size = size_of(buffer.dtype());
      places.emplace(Scope::buffer_name(places.size()),
                     Place{"shared", (start_of_shared_memory(device) * int64(shared_alignment / size)) +
                                         int64(variant.scratch_bytes.evaluate() / size)});
      variant.scratch_bytes =
          variant.scratch_bytes +
          (ceil_div(buffer.shape().element_count() * size, shared_alignment) * shared_alignment);
    }

    ForDevice adapt(device, places);
    body = for_each(thread, ir::ForType::GPUThread, adapt.mutate(body));
    body = ir::Allocate::make("shared", hl::UInt(8), hl::MemoryType::GPUShared,
                              {static_cast<int>(variant.scratch_bytes.evaluate())}, ir::const_true(), body);
    code.object =
        source_of(for_each(block, ir::ForType::GPUBlock, body), name, arguments, device, adapt.uses_f64());
  });
  variant.when = INT32_MAX - variant.tasks;  // The most blocks in a grid.
  return code;
}

}  // namespace opsmith::detail
