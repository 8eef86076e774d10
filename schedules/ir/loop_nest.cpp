#include "opsmith/schedules/ir/loop_nest.h"

#include <algorithm>
#include <atomic>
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
    if (const auto* apart = std::get_if<Apart>(&statement)) {
      text += formatted("{}apart:\n{}", indent, describe_body(apart->body, indent + "  ", name_of));
      continue;
    }
    if (const auto* branch = std::get_if<Branch>(&statement)) {
      std::vector<std::string> lines;
      const std::string value = to_strings({branch->choice.value}, lines, name_of)[0];
      lines.push_back(
          formatted("if 0 <= ({} = {}) < {}:", branch->choice.index, value, extent_of(branch->choice.index)));
      for (const std::string& line : lines) text += formatted("{}{}\n", indent, line);
      text += describe_body(branch->body, indent + "  ", name_of);
      continue;
    }
    if (const auto* fork = std::get_if<Fork>(&statement)) {
      std::vector<std::string> lines;
      const std::string condition = to_strings({fork->condition}, lines, name_of)[0];
      lines.push_back(formatted("if {} for any {}:", condition, range_text(fork->lane)));
      for (const std::string& line : lines) text += formatted("{}{}\n", indent, line);
      text += formatted("{}{}else:\n{}", describe_body(fork->if_any, indent + "  ", name_of), indent,
                        describe_body(fork->if_none, indent + "  ", name_of));
      continue;
    }
    if (std::holds_alternative<Barrier>(statement)) {
      text += indent + "barrier\n";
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

void for_each_buffer(const Body& body, const std::function<void(const Tensor&)>& visit) {
  for (const Statement& statement : body) {
    if (const auto* loop = std::get_if<Loop>(&statement)) {
      for_each_buffer(loop->body, visit);
    } else if (const auto* apart = std::get_if<Apart>(&statement)) {
      for_each_buffer(apart->body, visit);
    } else if (const auto* branch = std::get_if<Branch>(&statement)) {
      for (const Expr& node : loads_in({branch->choice.value})) visit(tensor_of(node));
      for_each_buffer(branch->body, visit);
    } else if (const auto* fork = std::get_if<Fork>(&statement)) {
      for (const Expr& node : loads_in({fork->condition})) visit(tensor_of(node));
      for_each_buffer(fork->if_any + fork->if_none, visit);
    } else if (const auto* step = std::get_if<Step>(&statement)) {
      for (const Expr& node : loads_in(values_of(step->writes))) visit(tensor_of(node));
      for (const Write& write : step->writes) visit(write.buffer);
    }
  }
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

Body unrolled_loop(std::string_view name, const Dim& count, int64_t factor,
                   const std::function<Body(const Dim&)>& first,
                   const std::function<Body(const Dim&)>& body) {
  const auto several_turns = [&](const Dim& group) {
    Body turns = first(group);
    for (int64_t i = 0; i < factor; ++i) turns = turns + body((group * factor) + i);
    return turns;
  };
  const Dim rest = proves_multiple(count, factor) ? 0 : count % factor;
  return loop(name, count / factor, several_turns) +
         loop(name, rest, [&](const Dim& i) { return body(count - rest + i); });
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

Dim named_size(LoopNest& nest, std::string_view name, const Dim& size) {
  if (size.is_constant() || has_index(size)) return size;
  static std::atomic<int64_t> count;  // The nests of a sequence pool their names.
  return nest.named_sizes.emplace_back(Dim(formatted("__{}{}", name, ++count)), size - 1).first + 1;
}

Dim hidden_zero(LoopNest& nest) { return nest.named_sizes.emplace_back(Dim("__zero"), 0).first; }

void share_only(LoopNest& nest, const Dim& position) {
  const auto serial =
      std::ranges::stable_partition(nest.grid, [&](const Dim& index) { return depends_on(position, index); });
  nest.body = detail::nest(serial, nest.body);
  nest.grid.erase(serial.begin(), serial.end());
  nest.tiles_per_task = 1;
}

std::vector<Tensor> shared_buffers(const LoopNest& nest) {
  if (nest.routine) return nest.routine->buffers;
  std::unordered_set<const Stage*> seen;
  for (const Tensor& buffer : nest.scratch) seen.insert(stage_of(buffer));
  for (const Tensor& buffer : nest.registers) seen.insert(stage_of(buffer));
  std::vector<Tensor> buffers;
  for_each_buffer(nest.body, [&](const Tensor& buffer) {
    if (seen.insert(stage_of(buffer)).second) buffers.push_back(buffer);
  });
  return buffers;
}

std::string describe(const LoopNest& nest, const Namer& name_of) {
  std::string text;
  if (nest.routine) text = formatted("call {}({})\n", nest.routine->name, joined(nest.routine->sizes));
  for (const auto& [symbol, size] : nest.named_sizes) text += formatted("{} = {}\n", symbol, size);
  for (const Dim& index : nest.grid) text += formatted("parallel {}\n", range_text(index));
  if (nest.thread) text += formatted("in each block, {}\n", range_text(*nest.thread));
  if (nest.tiles_per_task != 1) text += formatted("{} tiles to a task\n", nest.tiles_per_task);
  for (const Tensor& buffer : nest.scratch) text += formatted("scratch {}: {}\n", name_of(buffer), buffer);
  for (const Tensor& buffer : nest.registers) text += formatted("register {}: {}\n", name_of(buffer), buffer);
  return text + describe_body(nest.body, "  ", name_of);
}

}  // namespace opsmith::detail
