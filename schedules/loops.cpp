#include "opsmith/schedules/loops.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

using Namer = std::function<std::string(const Tensor&)>;

std::string range_text(const Dim& index) { return formatted("{} < {}", index, extent_of(index)); }

std::string describe_body(const Body& body, const std::string& indent, const Namer& name_of) {
  std::string text;
  for (const Statement& statement : body) {
    if (const auto* loop = std::get_if<Loop>(&statement)) {
      text += formatted("{}for {}:\n{}", indent, range_text(loop->index),
                        describe_body(loop->body, indent + "  ", name_of));
      continue;
    }
    const auto& [lane, active, writes] = std::get<Step>(statement);
    text += formatted("{}vector {}{}:\n", indent, range_text(lane),
                      active == extent_of(lane) ? "" : formatted(", masked to {}", active));
    std::vector<std::string> lines;
    const std::vector<std::string> values = to_strings(values_of(writes), lines, name_of);
    for (size_t i = 0; i < writes.size(); ++i) {
      lines.push_back(formatted(writes[i].is_prefetch ? "prefetch {}[{}]" : "{}[{}] = {}",
                                name_of(writes[i].buffer), writes[i].offset, values[i]));
    }
    for (const std::string& line : lines) text += formatted("{}  {}\n", indent, line);
  }
  return text;
}

}  // namespace

Body operator+(Body first, const Body& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Body loop(std::string_view name, const Dim& count, const std::function<Body(const Dim&)>& body) {
  if (proves_at_most(count, 0)) return {};
  if (count == 1) return body(0);
  const Dim index = new_index(name, count);
  return {Loop{index, body(index)}};
}

Body nest(std::span<const Dim> axes, Body body) {
  if (body.empty()) return body;
  for (const Dim& axis : axes | std::views::reverse) body = {Loop{axis, std::move(body)}};
  return body;
}

Body step(int64_t width, const std::function<std::vector<Write>(const Dim&)>& writes) {
  const Dim lane = new_index("lane", width);
  return {Step{lane, width, writes(width == 1 ? 0 : lane)}};
}

std::vector<const Step*> steps_of(const Body& body) {
  std::vector<const Step*> steps;
  for (const Statement& statement : body) {
    if (const auto* loop = std::get_if<Loop>(&statement)) {
      std::ranges::copy(steps_of(loop->body), std::back_inserter(steps));
    } else {
      steps.push_back(&std::get<Step>(statement));
    }
  }
  return steps;
}

std::vector<Tensor> shared_buffers(const LoopNest& nest) {
  std::unordered_set<const Stage*> seen;
  for (const Tensor& buffer : nest.scratch) seen.insert(stage_of(buffer));
  for (const Tensor& buffer : nest.registers) seen.insert(stage_of(buffer));
  std::vector<Tensor> buffers;
  const auto add = [&](const Tensor& buffer) {
    if (seen.insert(stage_of(buffer)).second) buffers.push_back(buffer);
  };
  for (const Step* step : steps_of(nest.body)) {
    for (const Expr& node : post_order(values_of(step->writes))) {
      if (node->op == Op::read) add(tensor_of(node));
    }
    for (const Write& write : step->writes) add(write.buffer);
  }
  return buffers;
}

std::string describe(const LoopNest& nest, const Namer& name_of) {
  std::string text = formatted("rule: {}\n", nest.rule);
  for (const Dim& index : nest.grid) text += formatted("parallel {}\n", range_text(index));
  if (nest.tiles_per_task != 1) text += formatted("{} tiles to a task\n", nest.tiles_per_task);
  for (const Tensor& buffer : nest.scratch) text += formatted("scratch {}: {}\n", name_of(buffer), buffer);
  for (const Tensor& buffer : nest.registers) text += formatted("register {}: {}\n", name_of(buffer), buffer);
  return text + describe_body(nest.body, "  ", name_of);
}

}  // namespace opsmith::detail
