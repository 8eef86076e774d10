// The exporter writes the nodes of one call together, and marks each with its modules. It does not mark where
// a call ends and the next call of the same module starts.

#include "opsmith/importer/edit/modules.h"

#include <algorithm>
#include <span>
#include <utility>

#include "opsmith/importer/file/torch_metadata.h"
#include "opsmith/importer/translate/translator.h"

namespace opsmith::detail {
namespace {

using proto::Text;
using Kind = Wiring::Kind;

/// Nodes in a row that are all in one module.
struct Run {
  Text path;
  std::vector<int> nodes;
};

std::vector<Run> runs_of(const Wiring& graph, Text what) {
  const std::string ending = formatted(".{}", what);
  std::vector<Run> runs;
  std::vector<int> unmarked;  // Since the last member: the exporter's optimiser may have made them.
  bool is_open = false;
  for (int position = 0; position < graph.size(); ++position) {
    const proto::Node& node = graph.node(position);
    const std::vector<TorchModule> modules = modules_of(node);
    const auto module = std::ranges::find_if(modules, [&](const TorchModule& each) {
      return each.path == what || each.type == what || each.type.ends_with(ending);
    });
    if (std::ranges::all_of(node.outputs, [&](Text name) { return graph.kind(name) == Kind::literal; })) {
      continue;
    }
    if (modules.empty()) {
      unmarked.push_back(position);
    } else if (module == modules.end()) {
      is_open = false;
    } else {
      if (!is_open || runs.back().path != module->path) {
        runs.push_back({module->path});
        unmarked.clear();
      }
      unmarked.push_back(position);
      std::ranges::copy(std::exchange(unmarked, {}), std::back_inserter(runs.back().nodes));
      is_open = true;
    }
  }
  return runs;
}

/// Its inputs are the data that it reads and then its weights, each in order of first use.
Match call_of(const Wiring& graph, Text path, std::span<const int> nodes) {
  Match match{{nodes.begin(), nodes.end()}, path.empty() ? "model" : std::string(path)};
  const std::unordered_set<int> members(nodes.begin(), nodes.end());
  std::unordered_set<Text> seen;
  for (const int position : nodes) {
    for (const Text input : graph.node(position).inputs) {
      const bool is_outside = !input.empty() && !members.contains(graph.writer(input).value_or(-1));
      if (is_outside && graph.kind(input) != Kind::literal && seen.insert(input).second) {
        match.inputs.push_back(input);
      }
    }
    for (const Text output : graph.node(position).outputs) {
      if (graph.use_outside(output, members)) match.outputs.push_back(output);
    }
  }
  std::ranges::stable_partition(match.inputs, [&](Text input) { return graph.kind(input) == Kind::data; });
  return match;
}

/// Equal for two calls of one module.
std::string outline_of(const Wiring& graph, std::span<const int> nodes) {
  std::unordered_map<Text, size_t> numbers;
  std::string outline;
  for (const int position : nodes) {
    const proto::Node& node = graph.node(position);
    outline += formatted("\n{} {}", node.op, python_scope(node).substr(0, python_scope(node).find(" (")));
    for (const auto* names : {&node.inputs, &node.outputs}) {
      for (const Text name : *names) {
        if (graph.kind(name) == Kind::literal) continue;
        outline += graph.kind(name) == Kind::weight && !graph.writer(name)
                       ? formatted(" {}", name)
                       : formatted(" {}", numbers.try_emplace(name, numbers.size()).first->second);
      }
    }
  }
  return outline;
}

/// The lengths of the pieces that the run might be several calls of, and then its own.
std::vector<size_t> periods_of(const Wiring& graph, std::span<const int> nodes) {
  std::vector<size_t> periods;
  for (size_t period = 1; period <= nodes.size(); ++period) {
    if (nodes.size() % period != 0) continue;
    const std::string first = period < nodes.size() ? outline_of(graph, nodes.first(period)) : "";
    size_t start = period;
    while (start < nodes.size() && outline_of(graph, nodes.subspan(start, period)) == first) start += period;
    if (start == nodes.size()) periods.push_back(period);
  }
  return periods;
}

/// A weight whose own name is that of one of the operator's inputs goes there.
std::vector<Text> in_order_of(const Operator& op, std::vector<Text> inputs) {
  std::vector<Text> slots;
  for (const OpParameter& parameter : op.parameters) {
    if (!parameter.is_input() || parameter.type.is_list) continue;
    const auto is_named = [&](Text input) { return input.ends_with("." + parameter.name); };
    const auto named = std::ranges::find_if(inputs, is_named);
    slots.emplace_back(std::ranges::count_if(inputs, is_named) == 1 ? *named : "");
    if (!slots.back().empty()) inputs.erase(named);
  }
  for (const Text input : inputs) {
    const auto free = std::ranges::find(slots, "");
    (free != slots.end() ? *free : slots.emplace_back()) = input;
  }
  return slots;
}

bool takes(const Operator& op, size_t count) {
  size_t least = 0;
  size_t most = 0;
  for (const OpParameter& parameter : op.parameters) {
    if (!parameter.is_input()) continue;
    least += parameter.type.is_optional || parameter.type.is_list ? 0 : 1;
    most += parameter.type.is_list ? count : 1;
  }
  return least <= count && count <= most;
}

}  // namespace

std::vector<Match> find_module_calls(const Wiring& graph, std::string_view what, const Operator& op) {
  const std::vector<Run> runs = runs_of(graph, what);
  std::set<size_t> lengths;
  for (const Run& run : runs) lengths.insert(run.nodes.size());
  std::vector<Match> matches;
  for (const Run& run : runs) {
    const std::span<const int> nodes = run.nodes;
    std::vector<size_t> periods = periods_of(graph, nodes);
    std::erase_if(periods, [&](size_t period) {
      return !takes(op, call_of(graph, run.path, nodes.first(period)).inputs.size());
    });
    if (periods.size() > 1 && !lengths.contains(periods[0])) {
      fail(
          "{}: got nodes from there on that may be one call of `{}` or {} in a row, which the export does "
          "not say; "
          "expected a pattern file instead",
          label_of(graph.node(nodes[0])), run.path, nodes.size() / periods[0]);
    }
    const size_t period = periods.empty() ? nodes.size() : periods[0];
    for (size_t start = 0; start < nodes.size(); start += period) {
      Match match = call_of(graph, run.path, nodes.subspan(start, period));
      match.inputs = in_order_of(op, match.inputs);
      if (!match.outputs.empty()) matches.push_back(std::move(match));
    }
  }
  return matches;
}

}  // namespace opsmith::detail
