#include "opsmith/compiler/report/reports.h"

#include <algorithm>
#include <ranges>

#include "opsmith/dsl/ir/operator.h"

namespace opsmith::detail {
namespace {

/// Why a node's value goes through memory, by that node and a reader.
using Reasons = std::map<std::pair<int, int>, std::string>;

/// A pair is fused if wherever the reader is computed, nothing of the producer's is loaded.
Reasons reasons_for_loads(const Graph& graph, const LoweredGraph& lowered) {
  std::map<int, std::pair<int, std::string>> written;  // The node and the reason, by buffer.
  Reasons reasons;
  for (const PendingLaunch& launch : lowered.launches) {
    std::map<int, std::string> loaded;
    for (const Group& group : launch.kernel.groups) {
      for (const Tensor& buffer : group.inputs()) {
        const auto writer = written.find(launch.positions.at(stage_of(buffer)));
        if (writer == written.end()) continue;
        loaded[writer->second.first] = buffer->is_placeholder()
                                           ? "control flow, or a size that depends on data, lies between them"
                                           : writer->second.second;
      }
    }
    for (const int reader : launch.nodes) {
      for (const Value& parent : graph.nodes[reader].parents) {
        // If only an earlier stage of the producer's is loaded, its result is still computed here.
        if (loaded.contains(parent.node) && !std::ranges::binary_search(launch.nodes, parent.node)) {
          reasons[{parent.node, reader}] = loaded[parent.node];
        }
      }
    }
    for (const Group& group : launch.kernel.groups) {
      for (const auto& [stage, reason] : group.reasons) {
        written[launch.positions.at(stage_of(stage))] = {stage->node, reason};
      }
    }
  }
  return reasons;
}

/// Those that only a fallback of a tile-fused kernel uses are listed too, since some sizes take that.
std::vector<Explanation::Temporary> temporaries_of(const Graph& graph, const LoweredGraph& lowered,
                                                   const Plan& plan) {
  std::map<int, Explanation::Temporary> temporaries;
  const std::vector<const Launch*> launches = plan.launches();
  for (size_t i = 0; i < launches.size(); ++i) {
    std::set<int> used;
    for (const Variant& variant : launches[i]->variants) {
      used.insert(variant.buffers.begin(), variant.buffers.end());
    }
    for (const int position : used) {
      const Buffer array = plan.array_at(position);
      if (position < std::ssize(plan.parameters) || array.constant) continue;
      const Dim bytes = array.shape.element_count() * size_of(array.dtype);
      const Explanation::Temporary first_use{array.name, to_string(array.dtype, array.shape),
                                             to_string(bytes)};
      temporaries.try_emplace(position, first_use).first->second.kernels.push_back(launches[i]->name);
    }
    for (const Group& group : lowered.launches[i].kernel.groups) {
      for (const auto& [stage, reason] : group.reasons) {
        const auto temporary = temporaries.find(lowered.launches[i].positions.at(stage_of(stage)));
        if (temporary == temporaries.end()) continue;
        temporary->second.reason = reason;
        if (stage->node >= 0) temporary->second.node = graph.nodes[stage->node].name;
      }
    }
  }
  const auto in_order = temporaries | std::views::values;
  return {in_order.begin(), in_order.end()};
}

/// A node is split where one of its kernels loads what another has stored for it.
void add_splits(const Graph& graph, const LoweredGraph& lowered, std::vector<Explanation::Split>& splits) {
  std::unordered_map<const Stage*, std::string> reasons;
  for (const PendingLaunch& launch : lowered.launches) {
    for (const Group& group : launch.kernel.groups) {
      for (const Tensor& buffer : group.inputs()) {
        const auto reason = reasons.find(stage_of(buffer));
        if (reason == reasons.end() || !std::ranges::binary_search(group.nodes, buffer->node)) continue;
        splits.push_back({graph.nodes[buffer->node].name, buffer.name(), reason->second});
        reasons.erase(reason);
      }
    }
    for (const Group& group : launch.kernel.groups) {
      for (const auto& [stage, reason] : group.reasons) reasons[stage_of(stage)] = reason;
    }
  }
}

void add_lines_of(const Node& node, std::vector<std::string>& lines) {
  const auto add = [&](const std::string& line) {
    if (std::ranges::count(lines, line) == 0) lines.push_back(line);
  };
  if (location_of(node).known()) add(to_string(location_of(node)));
  // An imported node's scope ends with its line of Python, in brackets.
  if (const size_t open = node.scope.find('('); !node.origin.empty() && open != std::string::npos) {
    add(node.scope.substr(open + 1, node.scope.size() - open - 2));
  }
  if (node.kind != Node::Kind::op || is_builtin_domain(node.op.substr(0, node.op.rfind("::")))) return;
  if (const Operator op = find_operator(node.op, location_of(node), node.opset); !op.is_builtin()) {
    add(to_string(op.location));
  }
}

std::string stored_type(const Plan& plan, int position) {
  const Buffer array = plan.array_at(position);
  return to_string(array.dtype, array.shape);
}

std::string users_type(const Plan& plan, int position) {
  if (position >= std::ssize(plan.parameters)) return stored_type(plan, position);
  const Parameter& parameter = plan.parameters[position];
  return to_string(
      TensorType{parameter.dtype, parameter.ori_shape, {parameter.format, parameter.ori_format}});
}

std::string signature_of(const Plan& plan, const Launch& launch, std::string (*type_at)(const Plan&, int)) {
  const auto types = [&](const std::vector<int>& positions) {
    std::vector<std::string> texts(positions.size());
    std::ranges::transform(positions, texts.begin(), [&](int position) { return type_at(plan, position); });
    return texts;
  };
  return signature_text(types(launch.inputs), types(launch.outputs));
}

}  // namespace

Explanation explanation_of(const Graph& graph, const FusionPolicy& policy, const LoweredGraph& lowered,
                           const BuiltKernels& built) {
  Explanation explanation{.compiled = built.compiled_count, .cached = built.cached_count};
  for (const Launch* launch : lowered.plan.launches()) {
    const size_t i = explanation.kernels.size();
    explanation.kernels.push_back(
        {launch->name, launch->nodes, built.devices[i], built.schedules[i], launch->source, built.keys[i]});
    explanation.kernels.back().fallback = built.fallbacks[i];
    explanation.kernels.back().structure = built.structures[i];
    for (const int id : lowered.launches[i].nodes) {
      std::string& module = explanation.kernels.back().module;
      if (module.empty() && !graph.nodes[id].origin.empty()) module = graph.nodes[id].scope;
      add_lines_of(graph.nodes[id], explanation.kernels.back().lines);
    }
  }
  explanation.temporaries = temporaries_of(graph, lowered, built.compiled.plan);
  add_splits(graph, lowered, explanation.splits);

  std::vector<bool> is_computed(graph.nodes.size());  // One that only passes its input on is in no kernel.
  for (const PendingLaunch& launch : lowered.launches) {
    for (const int id : launch.nodes) is_computed[id] = graph.nodes[id].kind == Node::Kind::op;
  }
  for (const std::string_view name : fusion_kind_names) explanation.ub_fusion[std::string(name)] = {};
  const Reasons reasons = reasons_for_loads(graph, lowered);
  for (int reader = 0; reader < std::ssize(graph.nodes); ++reader) {
    std::set<int> producers;
    for (const Value& parent : graph.nodes[reader].parents) {
      if (is_computed[reader] && !parent.is_absent() && is_computed[parent.node]) {
        producers.insert(parent.node);
      }
    }
    for (const int producer : producers) {
      const std::string kind = to_string(policy.kind_between(producer, reader));
      ++explanation.ub_fusion[kind].match_times;
      if (const auto reason = reasons.find({producer, reader}); reason != reasons.end()) {
        explanation.not_fused.push_back(
            {graph.nodes[producer].name, graph.nodes[reader].name, kind, reason->second});
      } else {
        ++explanation.ub_fusion[kind].effect_times;
      }
    }
  }
  return explanation;
}

Listing list_plan(const Graph& graph, const LoweredGraph& lowered, const BuiltKernels* built) {
  const Plan& plan = lowered.plan;
  Listing listing{.sections = {{plan.name}}};
  Section& section = listing.sections[0];
  std::vector<std::vector<std::string>> writers(plan.parameters.size() +
                                                plan.buffers.size());  // Several, after a branch.
  for (int i = 0; i < std::ssize(writers); ++i) {
    const Buffer array = plan.array_at(i);
    if (i < std::ssize(plan.parameters) ? plan.parameters[i].is_output : !array.constant) continue;
    writers[i] = {formatted("%para{}_{}", section.parameters.size() + listing.weights.size() + 1,
                            as_identifier(array.name))};
    (array.constant ? listing.weights : section.parameters)
        .push_back({.id = writers[i][0],
                    .name = array.name,
                    .op = array.constant ? "Weight" : "Parameter",
                    .types = {"<" + users_type(plan, i) + ">"}});
  }
  const auto value_in = [&](int buffer) {
    return writers[buffer].empty() ? "None" : joined(writers[buffer], "|");
  };

  size_t kernel = 0;
  for (const PlanStep& step : plan.steps) {
    Entry entry{.id = formatted("%{}", section.entries.size())};
    if (const auto* launch = std::get_if<Launch>(&step)) {
      for (const int id : lowered.launches[kernel].nodes) entry.members.push_back(&graph.nodes[id]);
      entry.name = launch->name;
      entry.op = entry.members.size() == 1 ? operator_name(*entry.members[0])
                 : entry.members.empty()   ? "Copy"
                                           : "Fused";
      for (const int buffer : launch->inputs) entry.arguments.push_back(value_in(buffer));
      for (size_t i = 0; i < launch->outputs.size(); ++i) {
        writers[launch->outputs[i]].push_back(i == 0 ? entry.id : formatted("{}#{}", entry.id, i));
      }
      entry.types = {signature_of(plan, *launch, users_type)};
      if (built != nullptr) {
        entry.types.push_back(signature_of(plan, *launch, stored_type));
        entry.attributes =
            formatted("device: {}, schedule: {}", built->devices[kernel], built->schedules[kernel]);
        if (!built->fallbacks[kernel].empty()) {
          entry.attributes += formatted(", fallback: \"{}\"", built->fallbacks[kernel]);
        }
      }
      ++kernel;
    } else if (const auto* jump = std::get_if<Jump>(&step)) {
      entry.name = "control";
      entry.op = jump->unless ? "JumpUnless" : "Jump";
      if (jump->unless) entry.arguments = {value_in(*jump->unless)};
      entry.attributes = formatted("to: %{}", jump->target);
    } else if (const auto* bind = std::get_if<BindSizes>(&step)) {
      entry.name = "control";
      entry.op = "BindSizes";
      entry.arguments = {value_in(bind->buffer)};
      entry.attributes = joined(bind->symbols);
    } else {
      entry.name = "control";
      entry.op = "Check";
      entry.attributes = std::get<SizeCheck>(step).subject;
    }
    section.entries.push_back(std::move(entry));
  }
  for (int i = 0; i < std::ssize(plan.parameters); ++i) {
    if (plan.parameters[i].is_output) section.outputs.push_back(value_in(i));
  }
  return listing;
}

std::string describe_memory_and_code(const Plan& plan) {
  std::map<int, std::pair<int, int>> lifetimes;
  std::string code;
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    const auto* launch = std::get_if<Launch>(&plan.steps[step]);
    if (launch == nullptr) continue;
    for (const Variant& variant : launch->variants) {
      for (const int buffer : variant.buffers) {
        lifetimes.try_emplace(buffer, step, step).first->second.second = step;
      }
      code += formatted("  %{}{}: {}\n", step,
                        variant.when == 0 ? "" : formatted(" where {} >= 0", variant.when), variant.function);
    }
  }
  std::string memory;
  for (const auto& [position, steps] : lifetimes) {
    const Buffer array = plan.array_at(position);
    if (position < std::ssize(plan.parameters) || array.constant) continue;
    memory += formatted("  ${}({}): <{}> from %{} to %{}\n", position, array.name,
                        stored_type(plan, position), steps.first, steps.second);
  }
  return formatted("\ntemporaries {{\n{}}}\n\ncode {{\n{}}}\n", memory, code);
}

}  // namespace opsmith::detail
