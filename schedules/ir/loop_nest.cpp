#include "opsmith/schedules/ir/loop_nest.h"

#include <algorithm>
#include <atomic>
#include <ranges>
#include <unordered_set>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

void for_each_buffer(const Body& body, const std::function<void(const Tensor&)>& visit) {
  const auto visit_loads = [&](const std::vector<Expr>& values) {
    for (const Expr& node : loads_in(values)) visit(tensor_of(node));
  };
  for (const Statement& statement : body) {
    visit_statement(
        statement,
        [&](const Step& step) {
          visit_loads(values_of(step.writes));
          for (const Write& write : step.writes) visit(write.buffer);
        },
        [&](const Loop& loop) { for_each_buffer(loop.body, visit); },
        [&](const If& branch) {
          for_each_buffer(branch.then, visit);
          for_each_buffer(branch.otherwise, visit);
        },
        [&](const IfInRange& branch) {
          visit_loads({branch.checked.value});
          for_each_buffer(branch.body, visit);
        },
        [&](const IfAnyLane& branch) {
          visit_loads({branch.condition});
          for_each_buffer(branch.if_any, visit);
          for_each_buffer(branch.if_none, visit);
        },
        [&](const NoInline& call) { for_each_buffer(call.body, visit); }, [](const Barrier&) {});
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
  const auto unrolled = [&](const Dim& group) {
    Body iterations = first(group);
    for (int64_t i = 0; i < factor; ++i) iterations = iterations + body((group * factor) + i);
    return iterations;
  };
  const Dim rest = proves_multiple(count, factor) ? 0 : count % factor;
  return loop(name, count / factor, unrolled) +
         loop(name, rest, [&](const Dim& i) { return body(count - rest + i); });
}

Body if_at_most(const Dim& a, const Dim& b, const std::function<Body()>& then,
                const std::function<Body()>& otherwise) {
  if (proves_at_most(a, b)) return then();
  Body rest = otherwise ? otherwise() : Body();
  if (proves_at_most(b + 1, a)) return rest;
  return {If{b - a, then(), std::move(rest)}};
}

Body nest(std::span<const Dim> axes, Body body) {
  if (body.empty()) return body;
  for (const Dim& axis : axes | std::views::reverse) body = {Loop{axis, std::move(body)}};
  return body;
}

Body where_in_range(std::span<const CheckedIndex> indices, Body body) {
  for (const CheckedIndex& checked : indices | std::views::reverse) {
    body = {IfInRange{checked, std::move(body)}};
  }
  return body;
}

Body step(int64_t width, const std::function<std::vector<Write>(const Dim&)>& writes) {
  const Dim lane = new_index("lane", width);
  return {Step{lane, width, writes(width == 1 ? 0 : lane)}};
}

Dim named_size(LoopNest& nest, std::string_view name, const Dim& size) {
  if (size.is_constant() || has_index(size)) return size;
  static std::atomic<int64_t> count;  // The parts of a tile-fused kernel pool their names.
  return nest.named_sizes.emplace_back(Dim(formatted("__{}{}", name, ++count)), size - 1).first + 1;
}

Dim hidden_zero(LoopNest& nest) { return nest.named_sizes.emplace_back(Dim("__zero"), 0).first; }

Body as_part_of(LoopNest& whole, const LoopNest& part) {
  std::ranges::copy(part.scratch, std::back_inserter(whole.scratch));
  std::ranges::copy(part.registers, std::back_inserter(whole.registers));
  std::ranges::copy(part.named_sizes, std::back_inserter(whole.named_sizes));
  return nest(part.grid, part.body);
}

void thread_only(LoopNest& nest, const Dim& position) {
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
    if (buffer->as<Table>() == nullptr && seen.insert(stage_of(buffer)).second) buffers.push_back(buffer);
  });
  return buffers;
}

std::vector<Tensor> tables_in(const LoopNest& nest) {
  std::vector<Tensor> tables;
  for_each_buffer(nest.body, [&](const Tensor& buffer) {
    if (buffer->as<Table>() != nullptr && std::ranges::count(tables, stage_of(buffer), stage_of) == 0) {
      tables.push_back(buffer);
    }
  });
  return tables;
}

}  // namespace opsmith::detail
