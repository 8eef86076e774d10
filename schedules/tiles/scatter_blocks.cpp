#include "opsmith/schedules/tiles/scatter_blocks.h"

#include <algorithm>
#include <limits>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/ir/machine.h"
#include "opsmith/schedules/tiles/cluster_loops.h"

namespace opsmith::detail {
namespace {

constexpr int64_t points_per_block = 16384;
constexpr int64_t points_per_branch = 32;     // That take as long as one that is mispredicted.
constexpr int64_t fewest_rows_per_block = 4;  // Or the blocks would be uneven.

/// The parallel axis that is the first index of `tensor`, wherever the draft touches that.
std::optional<Dim> axis_of_rows(const Draft& draft, const Tensor& tensor) {
  std::vector<Expr> rows;
  for (const Member& member : draft.members) {
    if (member.stage.is(tensor)) rows.emplace_back(member.indices[0]);
    for (const Expr& node : loads_in(member.formulas)) {
      if (tensor_of(node).is(tensor)) rows.push_back(site_indices(node) ? node->operands[0] : node);
    }
  }
  const auto axis = std::ranges::find_if(draft.parallel_axes, [&](const Dim& each) {
    return extent_of(each) == tensor.shape()[0] && std::ranges::all_of(rows, [&](const Expr& row) {
             return row->op == Op::size && row->size == each;
           });
  });
  return !rows.empty() && axis != draft.parallel_axes.end() ? std::optional(*axis) : std::nullopt;
}

/// Those that miss the rows are passed over.
Group updates_to(const Span& rows, Draft draft, const std::vector<LocalBlock>& locals) {
  if (!locals.empty()) draft.members[0].stage = locals[0].block;
  Group group = finish(draft);
  std::vector<CheckedIndex> indices = group.scatter_indices.value_or(std::vector<CheckedIndex>());
  const Dim whole = indices[0].index;
  indices[0] = {new_index("at", locals.empty() ? rows.count : locals[0].block.shape()[0]),
                indices[0].value - rows.first};
  group.scatter_indices = indices;
  return simplify_axes(substituted(group, {{whole}, {(locals.empty() ? rows.first : 0) + indices[0].index}}));
}

}  // namespace

std::optional<TileFusion> fuse_scatter(const Dataflow& flow, std::vector<size_t>& members) {
  const size_t start = members[0];
  const Group& updates = flow.group(start + 1);
  if (!updates.scatter_indices || updates.scatter_indices->empty()) return std::nullopt;
  const Tensor& destination = updates.inner_writes[0].buffer;
  if (destination->is_fence || !axis_of_rows(flow.draft(start), destination) ||
      !flow.may_join(start, start + 1)) {
    return std::nullopt;
  }
  members.push_back(start + 1);
  const std::span<const size_t> readers = flow.readers_of(destination);
  const size_t next = readers.empty() ? flow.size() : readers[0];
  const bool takes_next = next < flow.size() && flow.work(next).may_be_part && flow.group(next).is_map() &&
                          !flow.group(next).tile_fusion && axis_of_rows(flow.draft(next), destination) &&
                          flow.may_join(start, next) && flow.may_join(start + 1, next);
  if (takes_next) members.push_back(next);

  // Each block passes over all the updates, with a branch that only long slices or a large destination repay.
  const Dim& length = destination.shape()[0];
  const Dim elements = destination.shape().element_count();
  const Dim slice = count_of(updates.parallel_axes);
  const Dim update_count = count_of(updates.reduction_axes);
  const Dim wanted = max(min(min(run_time_threads(), (elements + (slice * update_count)) / points_per_block),
                             max(slice / points_per_branch, elements / (points_per_branch * update_count))),
                         1);
  const Dim size = max(ceil_div(length, wanted), 1);
  const Dim block = new_index("block", ceil_div(length, size));
  const Span rows{.width = size == 1 ? 1 : std::numeric_limits<double>::max(),
                  .first = block * size,
                  .count = size * extent_of(block) == length ? size : min(size, length - (block * size))};

  TileFusion fusion{.grid = {block},
                    .when = max(1 - wanted, length - (fewest_rows_per_block * wanted)),
                    .group_count = members.size()};
  std::vector<LocalBlock> locals;
  if (takes_next && readers.size() == 1) {
    Stage local = *stage_of(destination);
    local.shape[0] = size;
    Region region(destination.rank());
    region[0] = rows;
    locals.push_back({destination, fusion.scratch.emplace_back(make_tensor(std::move(local))), region});
  }
  for (const size_t member : members) {
    const Draft& draft = flow.draft(member);
    fusion.parts.push_back(
        member == start + 1 ? updates_to(rows, draft, locals)
                            : simplify_axes(finish(within(
                                  draft, {{axis_of_rows(draft, destination).value_or(0), rows}}, locals))));
  }
  return fusion;
}

}  // namespace opsmith::detail
