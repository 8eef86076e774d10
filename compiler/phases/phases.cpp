// What `compile` does with a graph. `Compilation::run` has the order.
//
//   optimise   infer the types, and run the graph passes          graph/
//   lower      join the nodes' formulas, and run the pipeline     compiler/lower/, schedules/
//   build      compile each distinct kernel that the cache lacks  compiler/kernels/, codegen/
//   assemble   put the plans, the code and the explanation into a `Model`

#include "opsmith/compiler/phases/phases.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "opsmith/base/cpu.h"
#include "opsmith/base/interrupts.h"
#include "opsmith/codegen/halide/footprint.h"
#include "opsmith/compiler/kernels/device_kernels.h"
#include "opsmith/compiler/kernels/precompute.h"
#include "opsmith/compiler/lower/lowering.h"
#include "opsmith/compiler/lower/overrides.h"
#include "opsmith/compiler/report/ir_files.h"
#include "opsmith/compiler/report/kernel_views.h"
#include "opsmith/compiler/report/reports.h"
#include "opsmith/graph/checker.h"
#include "opsmith/graph/passes.h"
#include "opsmith/schedules/cpu/kernel.h"

namespace opsmith {

using namespace detail;

namespace {

/// From the graph as the user wrote it, since passes merge and rename nodes.
std::vector<Port> ports_of(const Graph& graph) {
  std::vector<Port> ports;
  std::map<int, size_t> inputs;
  for (const int id : graph.subgraphs[0].parameters) {
    inputs[id] = ports.size();
    ports.push_back({source_of(graph.nodes[id])});
  }
  for (const Node& node : graph.nodes) {
    for (const Value& parent : std::set(node.parents.begin(), node.parents.end())) {
      if (inputs.contains(parent.node)) ports[inputs[parent.node]].nodes.push_back(node.name);
    }
  }
  for (const Value& output : graph.subgraphs[0].outputs) {
    ports.push_back({source_of(graph.nodes[output.node]), {graph.nodes[output.node].name}});
  }
  return ports;
}

/// `host` takes the CPU's dot products only if a kernel has a use for them.
std::vector<Target> targets_of(const CompileOptions& options, const LoweredGraph& lowered) {
  const bool has_dots = std::ranges::any_of(lowered.launches, has_dot_products, &PendingLaunch::kernel);
  std::vector<Target> targets;
  for (const Target given : options.targets) {
    const Target target = given != Target::host ? given : has_dots ? host_with_dot_products() : host_target();
    if (std::ranges::count(targets, target) == 0) targets.push_back(target);
  }
  return targets;
}

/// What the passes leave has to be sound, and has to need no more of them.
void validate(const Graph& graph) {
  if (const ShapeVerdict verdict = check_shapes(graph); verdict.error) {
    throw InternalError(
        formatted("a pass broke the graph, or an operator does not always give the same formula: {}",
                  verdict.error->what()));
  }
  for (const Node& node : graph.nodes) {
    if (node.kind == Node::Kind::call) throw InternalError(label_of(node) + " was not inlined");
  }
}

void refuse_reserved_symbols(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    for (const TensorType& type : node.types) {
      for (const Dim& size : type.shape) {
        for (const std::string& symbol : size.symbols()) {
          if (symbol.starts_with("__")) {
            fail_in(node, "got a size named `{}`, which is reserved; expected no leading `__`", symbol);
          }
        }
      }
    }
  }
}

int operator_count(const Graph& graph) {
  return static_cast<int>(std::ranges::count_if(
      graph.nodes, [](const Node& node) { return !node.value && node.kind != Node::Kind::parameter; }));
}

/// Adds those that are not among `all` yet, and returns the place of each.
std::vector<int> add_constants(std::vector<Array>& all, const std::vector<Array>& constants) {
  std::map<const void*, int> known;
  for (int i = 0; i < std::ssize(all); ++i) known.emplace(all[i].bytes(), i);
  std::vector<int> numbers;
  for (const Array& constant : constants) {
    const auto same = known.find(constant.bytes());
    const bool is_known = same != known.end() && to_string(all[same->second]) == to_string(constant);
    numbers.push_back(is_known ? same->second : static_cast<int>(all.size()));
    if (!is_known) all.push_back(constant);
  }
  return numbers;
}

class Compilation {
 public:
  Compilation(const CompileOptions& options, const Tuning& tuning, Precomputer& precomputer)
      : options_(options),
        tuning_(tuning),
        precomputer_(precomputer),
        off_(switched_off(options.fusion_switch_file)),
        cache_(cache_directory(options.cache_dir)),
        cache_limit_(cache_limit(options)),
        ir_(options) {
    if (options.targets.empty()) fail("targets: got none, expected at least one");
    for (const Device device : options.devices) {
      if (device != Device::cpu && std::ranges::count(devices_, device) == 0) devices_.push_back(device);
    }
  }

  Model run(const Graph& source, std::vector<Tunable>* tunables) {
    optimise(source);
    model_->ports = ports_of(source);
    model_->metadata = source.metadata;
    // A GPU wants other layouts and no Winograd, so the CPU has plans of its own. But knobs go by the names
    // that `explain` lists, and then it has to run those kernels.
    if (devices_.empty() || options_.schedules.empty()) {
      add_plans(/*is_for_gpu=*/false, std::exchange(tunables, nullptr));
    }
    if (!devices_.empty()) add_plans(/*is_for_gpu=*/true, tunables);
    precomputer_.compile(cache_);
    if (has_compiled_) cache_.trim(cache_limit_);
    model_->execute_ir_file = ir_.reserve("execute");
    return Model(model_);
  }

  /// It compiles no other kernel, and packs no weights.
  std::string show(const Graph& source, const std::string& kernel, KernelView view) {
    optimise(source);
    FusionPolicy policy(graph_, options_.fusion, off_);
    const LoweredGraph lowered = lower(policy, !devices_.empty());
    const size_t launch = find_launch(lowered.plan, kernel);
    if (!devices_.empty() && (view == KernelView::loops || view == KernelView::assembly)) {
      const Placement placement = place_launches(lowered)[launch];
      if (!placement.nests.empty()) {
        return device_view_of(placement, devices_[0], view == KernelView::assembly);
      }
    }
    return view_of(graph_, lowered, launch,
                   schedule_launch(lowered, launch, targets_[0], tuning_, steering_of(lowered)),
                   target_for(lowered.launches[launch], targets_[0]), view);
  }

  const Graph& optimised(const Graph& source) {
    optimise(source);
    return graph_;
  }

 private:
  void optimise(const Graph& source) {
    check_ids(source);
    graph_ = with_input_shapes(source, options_.shapes);
    ir_.save("bootstrap", graph_);

    graph_ = with_inferred_types(graph_, ir_.folder());
    refuse_reserved_symbols(graph_);
    ir_.save("type_inference", graph_);

    run_pass("inline_calls", [&](const Graph& graph) {
      return hoist_loop_invariants(with_node_options(inline_calls(graph), options_));
    });
    run_pass("remove_dead_nodes", remove_dead_nodes);
    run_pass("fold_constants", fold_constants);
    run_pass("merge_common_subexpressions", merge_common_subexpressions);
    run_pass("remove_dead_nodes", remove_dead_nodes);
    ir_.save("optimize", graph_);

    validate(graph_);
    ir_.save("validate", graph_);
  }

  LoweredGraph lower(FusionPolicy& policy, bool is_for_gpu) {
    LoweredGraph lowered =
        lower_graph(graph_, policy, on_the_host(), find_feedback(graph_, options_.feed_back), is_for_gpu);
    targets_ = targets_of(options_, lowered);
    return lowered;
  }

  Steering steering_of(const LoweredGraph& lowered) const {
    Steering steering;
    for (const auto& [name, knobs] : options_.schedules) {
      if (!steering.emplace(find_launch(lowered.plan, name), knobs).second) {
        fail("got a second schedule for the kernel `{}` under another name, expected one", name);
      }
    }
    return steering;
  }

  /// One that is switched off still runs, to count its matches.
  void run_pass(const std::string& name, const std::function<Graph(const Graph&)>& pass) {
    check_for_interrupt();
    Graph result = pass(graph_);
    if (std::ranges::count(optional_passes, name) > 0) {
      const int removed = operator_count(graph_) - operator_count(result);
      pass_counts_[name] = {removed, off_.contains(name) ? 0 : removed};
    }
    if (!off_.contains(name)) graph_ = std::move(result);
    if (options_.check_every_pass) validate(graph_);
    ir_.save("opt_pass_" + name, graph_);
  }

  Precompute on_the_host() const {
    if (off_.contains("fold_constants")) return {};
    return [this](const Group& group, const std::vector<Array>& inputs) {
      return precomputer_.promise(group, inputs);
    };
  }

  std::vector<BuiltKernels> build_for_each_target(const LoweredGraph& lowered, bool is_for_gpu) const {
    std::vector<BuiltKernels> built;
    built.reserve(targets_.size());
    for (const Target target : targets_) {
      built.push_back(build_kernels(lowered, target, cache_, tuning_, steering_of(lowered)));
    }
    if (!is_for_gpu) return built;
    const std::vector<Placement> placements = place_launches(lowered);
    for (const Device device : devices_ | std::views::reverse) {
      add_device_kernels(lowered, placements, device, cache_, built);
    }
    return built;
  }

  /// One for each target. The reports are of those that will run if they can.
  void add_plans(bool is_for_gpu, std::vector<Tunable>* tunables) {
    const bool is_reported = is_for_gpu || devices_.empty();
    FusionPolicy policy(graph_, options_.fusion, off_);
    const LoweredGraph lowered = lower(policy, is_for_gpu);
    if (is_reported) ir_.save("hwopt_fusion", [&] { return list_plan(graph_, lowered, nullptr); });

    const std::vector<BuiltKernels> built = build_for_each_target(lowered, is_for_gpu);
    has_compiled_ |= std::ranges::any_of(built, &BuiltKernels::compiled_count);
    if (tunables != nullptr) *tunables = tunables_of(lowered, targets_[0]);
    const std::vector<int> numbers = add_constants(model_->constants, lowered.constants);
    for (const BuiltKernels& each : built) {
      Plan& plan = model_->plans.emplace_back(each.compiled).plan;
      plan.impl_mode = options_.impl_mode;
      for (Buffer& buffer : plan.buffers) {
        if (buffer.constant) buffer.constant = numbers[*buffer.constant];
      }
    }
    if (is_reported) report(policy, lowered, built[0]);
  }

  void report(const FusionPolicy& policy, const LoweredGraph& lowered, const BuiltKernels& built) {
    const auto kernels = [&] { return list_plan(graph_, lowered, &built); };
    ir_.save("kernel_select", kernels);
    ir_.save("graph_build", kernels, [&] { return describe_memory_and_code(built.compiled.plan); });
    ir_.save("task_emit", kernels, [&] { return "\nsteps {\n" + describe_steps(lowered.plan) + "}\n"; });
    Explanation explanation = explanation_of(graph_, policy, lowered, built);
    explanation.graph_fusion = pass_counts_;
    model_->explanation = to_json(explanation);
  }

  const CompileOptions& options_;
  const Tuning& tuning_;
  Precomputer& precomputer_;
  std::vector<Target> targets_;
  std::vector<Device> devices_;
  std::set<std::string> off_;
  KernelCache cache_;
  int64_t cache_limit_;
  IrFiles ir_;
  Graph graph_;
  std::map<std::string, Explanation::Count> pass_counts_;
  std::shared_ptr<ModelState> model_ = std::make_shared<ModelState>();
  bool has_compiled_ = false;
};

}  // namespace

int64_t detail::cache_limit(const CompileOptions& options) {
  return options.cache_limit_bytes ? *options.cache_limit_bytes : cache_limit_bytes();
}

Graph detail::optimised_graph(const Graph& graph, const CompileOptions& options) {
  Precomputer precomputer;
  return Compilation(options, {}, precomputer).optimised(graph);
}

Model detail::compile_tuned(const Graph& graph, const CompileOptions& options, const Tuning& tuning,
                            std::vector<Tunable>* tunables) {
  Precomputer precomputer;
  Model model = Compilation(options, tuning, precomputer).run(graph, tunables);
  make_room_for(model->constants);
  precomputer.run();
  return model;
}

std::string detail::show_kernel(const Graph& graph, const CompileOptions& options, const Tuning& tuning,
                                const std::string& kernel, KernelView view) {
  Precomputer precomputer;
  return Compilation(options, tuning, precomputer).show(graph, kernel, view);
}

}  // namespace opsmith
