#include "opsmith/compiler/report/kernel_views.h"

#include "opsmith/graph/nodes.h"
#include "opsmith/schedules/ir/buffer_names.h"

namespace opsmith::detail {
namespace {

std::string ranges_of(const std::vector<Dim>& axes) {
  std::vector<std::string> ranges;
  ranges.reserve(axes.size());
  for (const Dim& axis : axes) ranges.push_back(formatted("{} < {}", axis, extent_of(axis)));
  return joined(ranges);
}

/// Memory is flat by now, so each index is an offset in elements.
std::string formula_of(const Group& group, BufferNames& name_of) {
  if (const auto& routine = group.routine) return formatted("the runtime's routine {}\n", routine->name);
  std::vector<Expr> roots;
  for (const Fold& fold : group.folds) roots.insert(roots.end(), {fold.total, fold.value});
  for (const Write& write : group.writes()) roots.push_back(write.value);
  const std::vector<Choice> choices = group.choices.value_or(std::vector<Choice>());
  for (const Choice& choice : choices) roots.push_back(choice.value);
  std::vector<std::string> definitions;
  const std::vector<std::string> texts = to_strings(roots, definitions, std::ref(name_of));

  std::string text = group.rows.empty() ? "once:\n" : formatted("for {}:\n", ranges_of(group.rows));
  if (!group.sweep.empty()) text += formatted("  with the sweep {}\n", ranges_of(group.sweep));
  for (const std::string& definition : definitions) text += formatted("  {}\n", definition);
  auto next = texts.begin();
  for (const Fold& fold : group.folds) {
    text += formatted("  {} = {} {} over the sweep of {}\n", next[0], fold.is_running ? "scan" : "reduce",
                      traits(fold.combine).name, next[1]);
    next += 2;
  }
  for (const Write& write : group.writes()) {
    text += formatted("  {}[{}] = {}\n", name_of(write.buffer), write.offset, *next++);
  }
  for (const Choice& choice : choices) text += formatted("  where {} = {}\n", choice.index, *next++);
  return text;
}

std::string heading_of(const LoopNest& nest) {
  return formatted("rule: {}{}\n", nest.rule, nest.when == 0 ? "" : formatted(", where {} >= 0", nest.when));
}

}  // namespace

KernelView parse_kernel_view(std::string_view name) {
  constexpr std::string_view names[] = {"formula", "schedule", "loops", "asm"};
  return parse_enum<KernelView>("view", name, names);
}

std::string view_of(const Graph& graph, const LoweredGraph& lowered, size_t launch,
                    const ScheduledLaunch& scheduled, Target target, KernelView view) {
  const PendingLaunch& pending = lowered.launches[launch];
  const std::string& name = std::get<Launch>(lowered.plan.steps[pending.step]).name;
  std::string text = formatted("# {}, for {}\n", name, target);
  if (view == KernelView::assembly) {
    return text + assembly_of(scheduled.nests, scheduled.buffers, name, target);
  }
  if (view == KernelView::schedule) {
    for (const LoopNest& nest : scheduled.nests) text += "# " + heading_of(nest);
    return text + knobs_file_text(scheduled.offers, scheduled.chosen);
  }
  for (const int id : pending.nodes) {
    text += formatted("# {} in {}\n", label_of(graph.nodes[id]), source_of(graph.nodes[id]));
  }
  BufferNames name_of;
  for (const Tensor& buffer : scheduled.buffers) {
    text += formatted("buffer {}: {}\n", name_of(buffer), buffer);
  }
  if (view == KernelView::formula) {
    for (const Group& group : pending.groups) text += "\n" + formula_of(group, name_of);
  } else {
    for (const LoopNest& nest : scheduled.nests) {
      text += "\n" + heading_of(nest) + describe(nest, std::ref(name_of));
    }
  }
  return text;
}

}  // namespace opsmith::detail
