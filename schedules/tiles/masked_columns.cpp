#include "opsmith/schedules/tiles/masked_columns.h"

#include <algorithm>
#include <ranges>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/panels.h"

namespace opsmith::detail {
namespace {

constexpr int64_t most_unmasked_columns = 4 * panel_width;  // So few do not repay loops of unknown length.

using Axes = std::map<size_t, Dim>;

/// The axis of each later part that reads what `scores` stores along `column`. Nothing, if that leaves the
/// cluster, or is read in some other order.
std::optional<Axes> axes_along(const Cluster& cluster, size_t scores, const Dim& column) {
  Axes axes = {{scores, column}};
  std::unordered_map<const Stage*, size_t> dimensions;
  for (const Part& part : cluster.parts() | std::views::reverse) {
    for (const Expr& read : cluster.flow().work(part.draft).reads) {
      const auto dimension = dimensions.find(stage_of(tensor_of(read)));
      if (dimension == dimensions.end()) continue;
      const Dim& axis = read->operands[dimension->second]->size;
      if (!is_index(axis) || extent_of(axis) != extent_of(column) ||
          axes.emplace(part.draft, axis).first->second != axis) {
        return std::nullopt;
      }
    }
    if (!axes.contains(part.draft)) continue;
    const Dim& axis = axes[part.draft];
    if (const Span* span = span_of(part.box, *as_atom(axis)); span != nullptr && !span->is_whole()) {
      return std::nullopt;
    }
    for (const Member& member : cluster.flow().draft(part.draft).members) {
      const auto moves = [&](const Dim& index) { return depends_on(index, axis); };
      if (member.role != Member::Role::stored || std::ranges::none_of(member.indices, moves)) continue;
      const auto index = std::ranges::find(member.indices, axis);
      if (index == member.indices.end() || !cluster.is_local(member.stage)) return std::nullopt;
      dimensions[stage_of(member.stage)] = index - member.indices.begin();
    }
  }
  return axes;
}

/// Adds each other part whose results are read only along the columns, as a second product's may be.
void add_feeders(const Cluster& cluster, Axes& axes) {
  const Dataflow& flow = cluster.flow();
  for (const Part& part : cluster.parts()) {
    const std::vector<Store>& stores = flow.work(part.draft).stores;
    if (axes.contains(part.draft) || stores.size() != 1 || part.locals.empty()) continue;
    const auto is_read_along_columns = [&](size_t dimension) {
      return std::ranges::all_of(flow.readers_of(stores[0].tensor), [&](size_t reader) {
        return axes.contains(reader) && std::ranges::all_of(flow.work(reader).reads, [&](const Expr& read) {
                 return !tensor_of(read).is(stores[0].tensor) ||
                        read->operands[dimension]->size == axes.at(reader);
               });
      });
    };
    for (size_t dimension = 0; dimension < stores[0].indices.size(); ++dimension) {
      const auto& [own, has_digits] = stores[0].indices[dimension];
      if (has_digits && own.size() == 1 && part.box[own[0]].second.is_whole() &&
          is_read_along_columns(dimension)) {
        axes.emplace(part.draft, part.box[own[0]].first);
      }
    }
  }
}

/// Whether a column that the mask hides adds nothing to any reduction along the columns.
bool removes_columns(const Mask& mask, const Dataflow& flow, const Axes& axes) {
  std::unordered_map<const Stage*, Expr> hidden;  // What the parts so far would store there.
  Rewriter fold({}, [&](const Expr& node) {
    const auto known = node->op == Op::read ? hidden.find(stage_of(tensor_of(node))) : hidden.end();
    return known != hidden.end() ? known->second : fold_masked(node);
  });
  fold.replace(mask.node, mask.hiding);
  for (const auto& [draft, axis] : axes) {
    const Group& group = flow.group(draft);
    const auto adds_nothing = [&](const Reduction& reduction) {
      const Expr term = fold(reduction.value);
      return !reduction.combiner && term->op == Op::constant &&
             term->value == identity_of(reduction.combine, term.dtype());
    };
    if (std::ranges::count(group.reduction_axes, axis) > 0 &&
        !std::ranges::all_of(group.reductions, adds_nothing)) {
      return false;
    }
    for (const Write& write : group.writes()) {
      const Expr value = fold(write.value);
      if (value->op == Op::constant && depends_on(write.offset, axis)) {
        hidden.emplace(stage_of(write.buffer), value);
      }
    }
  }
  return true;
}

/// Writes the least of `range.first` and the greatest of `range.end` over `axes`, for each of `rows`.
Group hull_of(const ColumnRange& range, const std::vector<Dim>& rows, const std::vector<Dim>& axes) {
  Group group{.parallel_axes = rows, .reduction_axes = axes};
  const DType dtype = range.first.dtype();
  for (auto [combine, value] : {std::pair(Op::min, range.first), std::pair(Op::max, range.end)}) {
    if (!axes.empty()) value = group.reductions.emplace_back(combine, value, new_total(dtype)).total;
    group.outer_writes.push_back(
        {new_buffer(combine == Op::min ? "first shown" : "end of shown", dtype, count_of(rows)),
         flatten(rows, extents_of(rows)), value});
  }
  return group;
}

ColumnRange loaded_from(const Group& hull) {
  const auto bound = [](const Write& write) { return cast(load(write.buffer, write.offset), i64); };
  return {bound(hull.outer_writes[0]), bound(hull.outer_writes[1])};
}

MaskedColumns shown_where(const Expr& shows, const Dataflow& flow, size_t scores, const Axes& axes) {
  const Dim& column = axes.at(scores);
  const Dim& length = extent_of(column);
  std::optional<ColumnRange> range = solve_for(column, shows);
  std::optional<Group> summary;
  if (!range) {
    std::vector<Dim> rows = used_by(shows, flow.group(scores).parallel_axes);
    std::erase(rows, column);
    const Expr place = cast(column, i32);
    summary = hull_of({select(shows, place, INT32_MAX), select(shows, place + 1, 0)}, rows, {column});
    summary->nodes = flow.group(scores).nodes;
    range = loaded_from(*summary);
  }
  const Expr shows_any = range->first < range->end;
  return {scores,
          axes,
          {select(shows_any, range->first, Dim(0)), select(shows_any, range->end, length)},
          summary};
}

}  // namespace

std::optional<MaskedColumns> find_masked_columns(const Cluster& cluster) {
  const Dataflow& flow = cluster.flow();
  const auto is_given = [&](const Tensor& tensor) {
    const std::optional<size_t> writer = flow.writer_of(tensor);
    return !writer || std::ranges::count(cluster.parts(), *writer, &Part::draft) == 0;
  };
  const auto is_constant = [&](const Tensor& tensor) { return flow.is_constant(tensor); };
  for (const Part& part : cluster.parts() | std::views::reverse) {
    // Where B is weights, what is added to the columns is a bias.
    const std::optional<Matmul>& matmul = flow.work(part.draft).matmul;
    if (!matmul || !flow.work(part.draft).multiplies_activations) continue;
    for (const Dim& column : flow.group(part.draft).parallel_axes) {
      if (proves_at_most(extent_of(column), most_unmasked_columns)) continue;
      std::optional<Axes> axes = axes_along(cluster, part.draft, column);
      if (!axes) continue;
      Expr shows = constant(1, boolean);
      for (const Mask& mask : possible_masks(*matmul, column, is_given, is_constant)) {
        if (removes_columns(mask, flow, *axes)) shows = shows && mask.shows;
      }
      if (!uses(shows, column)) continue;
      add_feeders(cluster, *axes);
      return shown_where(shows, flow, part.draft, *axes);
    }
  }
  return std::nullopt;
}

BlockColumns BlockColumns::of_box(const MaskedColumns& masked, const Box& scores, TileFusion& fusion) {
  std::vector<Dim> rows;
  Substitution to_block;
  for (const auto& [axis, span] : scores) {
    if (!uses(masked.range.first, axis) && !uses(masked.range.end, axis)) continue;
    const Dim count = span.is_whole() ? extent_of(axis) : span.count;
    to_block.set(axis, span.first + (count == 1 ? 0 : rows.emplace_back(new_index("i", count))));
  }
  return {masked, to_block, rows, {0, extent_of(masked.axes.at(masked.scores))}, panel_width, fusion};
}

BlockColumns::BlockColumns(const MaskedColumns& masked, const Substitution& to_block,
                           const std::vector<Dim>& rows, const Run& among, int64_t step, TileFusion& fusion) {
  Rewriter rewrite(to_block);
  Group& hull = fusion.parts.emplace_back(
      hull_of({rewrite(masked.range.first), rewrite(masked.range.end)}, /*rows=*/{}, rows));
  hull.is_guard = true;
  std::ranges::copy(hull.outputs(), std::back_inserter(fusion.scratch));
  fusion.prologue = masked.summary;

  // The count is the length less what is skipped, so that `most_of` sees how much room it needs.
  const auto [first, end] = loaded_from(hull);
  const Dim& length = among.count;
  const int64_t unit = proves_multiple(length, step) ? step : 1;
  const Dim before = new_index("before", (length / step) + 1);
  const Dim rest = length - (before * step);
  const Dim after = new_index("after", (rest / unit) + 1);
  run_ = {among.first + (before * step), rest - (after * unit)};
  const Expr whole_end = (end - among.first + (step - 1)) / step * step;
  fusion.loaded_indices = {{before, max(min(first - among.first, length), 0) / step},
                           {after, max(min(length - whole_end, rest), 0) / unit}};
}

Group BlockColumns::restricted(Group part, const Dim& axis) const {
  const Dim column = new_index("j", run_.count);
  std::ranges::replace(part.parallel_axes, axis, column);
  std::ranges::replace(part.reduction_axes, axis, column);
  return substituted(std::move(part), {{axis}, {run_.first + column}});
}

}  // namespace opsmith::detail
