#include "opsmith/compiler/report/kernel_views.h"

#include "opsmith/codegen/halide/object.h"
#include "opsmith/graph/nodes.h"
#include "opsmith/schedules/analysis/cost.h"
#include "opsmith/schedules/ir/printing.h"

namespace opsmith::detail {
namespace {

std::string heading_of(const LoopNest& nest) {
  return formatted("rule: {}{}\n", nest.rule, nest.when == 0 ? "" : formatted(", where {} >= 0", nest.when));
}

std::string estimate_of(const FusedKernel& kernel) {
  double arithmetic = 0;
  double memory = 0;
  for (const Group& group : kernel.groups) {
    arithmetic += arithmetic_cost(group);
    memory += memory_cost(group);
  }
  return formatted("# estimate{}, in vector instructions: {:.3g} for arithmetic and {:.3g} for memory\n",
                   kernel.groups.size() > 1 ? " without tile fusion" : "", arithmetic, memory);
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
  if (view == KernelView::formula) text += estimate_of(pending.kernel);
  BufferNames name_of;
  for (const Tensor& buffer : scheduled.buffers) {
    text += formatted("buffer {}: {}\n", name_of(buffer), buffer);
  }
  if (view == KernelView::formula) {
    text += "\n" + describe(pending.kernel, name_of);
  } else {
    for (const LoopNest& nest : scheduled.nests) {
      text += "\n" + heading_of(nest) + describe(nest, name_of);
    }
  }
  return text;
}

}  // namespace opsmith::detail
