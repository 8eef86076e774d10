#include "opsmith/schedules/tiles/cluster_loops.h"

#include <algorithm>
#include <ranges>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/patterns.h"
#include "opsmith/schedules/analysis/stencils.h"
#include "opsmith/schedules/fusion/in_place.h"
#include "opsmith/schedules/ir/machine.h"
#include "opsmith/schedules/tiles/cluster_cost.h"
#include "opsmith/schedules/tiles/few_rows.h"
#include "opsmith/schedules/tiles/masked_columns.h"

namespace opsmith::detail {
namespace {

constexpr int64_t fewest_packed_rows = 3;      // With fewer, packing takes longer than the matmuls.
constexpr int64_t tasks_per_thread = 8;        // To even the threads out,
constexpr int64_t fewest_rows_per_task = 192;  // if each task still repays its packing.

/// All that the order of a group's sums depends on.
auto order_of_sums(const Group& group) {
  const Group own = classified(group);
  std::vector<Dim> marks = extents_of(own.reduction_axes);
  if (const std::optional<Stencil> stencil = find_stencil(own)) {
    marks.push_back(
        min(count_of(stencil->filters), panel_width));  // With more, its blocks of channels are the same.
    std::ranges::copy(without_units(stencil->taps()), std::back_inserter(marks));
  }
  if (own.matmul) {
    constexpr int64_t tallest_tile = 16;  // Within one, narrow weights are widened in registers.
    marks.emplace_back(static_cast<int>(own.matmul->b_is_packed));
    marks.emplace_back(static_cast<int>(own.matmul->b->op != Op::read &&
                                        proves_at_most(own.matmul->m_extent(), tallest_tile)));
  }
  return own.is_map() ? std::pair(Pattern::map, std::vector<Dim>()) : std::pair(own.pattern, marks);
}

class ClusterLoops {
 public:
  ClusterLoops(const Dataflow& flow, const std::vector<size_t>& members, std::vector<Cut> cuts,
               bool packs_once, const std::optional<MaskedColumns>& masked)
      : flow_(flow), members_(members), cuts_(std::move(cuts)), packs_once_(packs_once), masked_(masked) {}

  std::optional<TileFusion> write() {
    for (Cut& cut : cuts_) add_loops(cut);
    Cluster cluster(flow_, members_[0], cuts_, /*has_places=*/true);
    if (!std::ranges::all_of(members_ | std::views::drop(1),
                             [&](size_t i) { return cluster.try_to_add(i); })) {
      return std::nullopt;
    }
    std::optional<BlockColumns> columns;
    if (masked_) {
      columns = BlockColumns::of_box(
          *masked_, std::ranges::find(cluster.parts(), masked_->scores, &Part::draft)->box, fusion_);
    }
    for (const Part& part : cluster.parts() | std::views::reverse) {
      for (const auto& [tensor, region] : part.locals) {
        locals_.push_back({tensor, block_of(tensor, region), region});
      }
      Group group = finish(within(flow_.draft(part.draft), part.box, locals_));
      const bool is_masked = columns && masked_ && masked_->axes.contains(part.draft);
      if (!is_masked) group = simplify_axes(std::move(group));  // Its columns have to stay one axis.
      if (packs_once_ && shares_b(cluster, part)) group = with_b_packed_once(std::move(group));
      if (is_masked) {
        group = simplify_axes(columns->restricted(std::move(group), masked_->axes.at(part.draft)));
      }
      fusion_.parts.push_back(std::move(group));
    }
    share_scratch();
    fusion_.group_count = members_.size();
    if (is_attention()) fusion_.rule = "attention";
    return fusion_;
  }

 private:
  const Dim& extent_along(const Cut& cut) const {
    return extent_of(flow_.draft(members_[0]).parallel_axes[cut.axis]);
  }

  /// It is only a name, for those who read `explain`.
  bool is_attention() const {
    if (members_.size() != 3) return false;
    const std::optional<Matmul>& scores = flow_.work(members_[2]).matmul;
    return scores && !scores->b_is_packed && !flow_.group(members_[1]).inner_writes.empty() &&
           flow_.work(members_[0]).matmul;
  }

  /// Where B is packed once, a task takes as many blocks of the band as the threads allow.
  void add_loops(Cut& cut) {
    const Dim& extent = extent_along(cut);
    const Dim blocks = ceil_div(extent, cut.size);
    Dim block;
    if (packs_once_ && &cut == &cuts_.back()) {
      const Dim threads = run_time_threads();
      const Dim others = max(count_of(fusion_.grid), 1);
      const Dim tasks =
          max(min(ceil_div(tasks_per_thread * (threads - 1), others), extent / fewest_rows_per_task),
              ceil_div(threads, others));
      const Dim each = max(ceil_div(blocks, max(tasks, 1)), 1);
      const Dim task = fusion_.grid.emplace_back(new_index("task", ceil_div(blocks, each)));
      // Under a mask the later blocks may be the longer, so they are dealt out in turn.
      const Dim count =
          masked_ ? ceil_div(blocks - task, extent_of(task)) : min(each, blocks - (task * each));
      const Dim own = fusion_.block_axes.emplace_back(new_index("block", count));
      block = masked_ ? (own * extent_of(task)) + task : (task * each) + own;
    } else {
      block = fusion_.grid.emplace_back(new_index("block", blocks));
    }
    cut.block.first = block * cut.size;
    cut.block.count = proves_multiple(extent, cut.size) ? cut.size : min(cut.size, extent - cut.block.first);
  }

  Tensor block_of(const Tensor& tensor, const Region& region) const {
    Shape shape = tensor.shape();
    for (size_t i = 0; i < region.size(); ++i) {
      if (!region[i].is_whole()) shape[i] = static_cast<int64_t>(region[i].width);
    }
    // Each row of a matmul then starts a cache line.
    if (packs_once_ && !shape.empty() && !proves_at_most(shape.back(), 2 * panel_width)) {
      shape.back() = ceil_div(shape.back(), panel_width) * panel_width;
    }
    Stage block = *stage_of(tensor);
    block.shape = shape;
    return make_tensor(std::move(block));
  }

  Group with_b_packed_once(Group group) {
    const std::optional<Matmul> matmul = find_matmul(group);
    const auto changes_by_block = [&](const Expr& node) {
      return std::ranges::any_of(locals_,
                                 [&](const LocalBlock& local) { return local.block.is(tensor_of(node)); });
    };
    if (!matmul || uses_any(matmul->b, fusion_.block_axes) ||
        std::ranges::any_of(loads_in({matmul->b}), changes_by_block)) {
      return group;
    }
    if (const std::optional<Group> packing = pack_b_beforehand(group, *matmul)) {
      fusion_.scratch.push_back(fusion_.setup.emplace_back(*packing).outputs()[0]);
    }
    return group;
  }

  /// A part that is the last to read a block, and only where it writes its own, writes over it.
  void share_scratch() {
    for (const LocalBlock& local : locals_) {
      const auto is_its_writer = [&](const Group& part) {
        return part.outputs().size() == 1 && part.outputs()[0].is(local.block);
      };
      const auto writer = std::ranges::find_if(fusion_.parts, is_its_writer);
      const auto is_free = [&](const Tensor& other) {
        const std::span<const Group> rest(writer, fusion_.parts.end());
        const auto is_read = [&](const Group& part) {
          return std::ranges::count(part.inputs(), stage_of(other), stage_of) > 0;
        };
        return other.dtype() == local.block.dtype() && other.shape() == local.block.shape() &&
               !writer->is_stencil && is_read(*writer) && std::ranges::none_of(rest.subspan(1), is_read) &&
               can_overwrite({*writer}, other, local.block);
      };
      const auto spare = writer != fusion_.parts.end() ? std::ranges::find_if(fusion_.scratch, is_free)
                                                       : fusion_.scratch.end();
      if (spare != fusion_.scratch.end()) {
        redirect(fusion_.parts, local.block, *spare);
      } else {
        fusion_.scratch.push_back(local.block);
      }
    }
  }

  const Dataflow& flow_;
  const std::vector<size_t>& members_;
  std::vector<Cut> cuts_;
  bool packs_once_;
  const std::optional<MaskedColumns>& masked_;
  std::vector<LocalBlock> locals_;
  TileFusion fusion_;
};

}  // namespace

std::optional<TileFusion> loops_for(const Dataflow& flow, const std::vector<size_t>& members,
                                    const std::vector<Cut>& cuts) {
  Cluster widths(flow, members[0], cuts, /*has_places=*/false);
  for (const size_t member : members | std::views::drop(1)) widths.try_to_add(member);
  const bool packs_once =
      std::ranges::any_of(widths.parts(), [&](const Part& part) { return shares_b(widths, part); });
  // Skipping changes the order of the sums, so it cannot have the groups as its alternative for many threads.
  const std::optional<MaskedColumns> masked = packs_once ? find_masked_columns(widths) : std::nullopt;
  std::optional<TileFusion> fusion = ClusterLoops(flow, members, cuts, packs_once, masked).write();
  if (!fusion) return std::nullopt;
  if (packs_once) {
    // Its tasks follow the threads, so it needs an alternative only for a row or two, which read B in place.
    fusion->when = extent_of(flow.draft(members[0]).parallel_axes[cuts.back().axis]) - fewest_packed_rows;
    if (proves_nonnegative(fusion->when)) return fusion;
    std::vector<Cut> rows = cuts;
    rows.back().size = 1;
    std::optional<TileFusion> few_rows = in_pieces(widths, masked);
    if (!few_rows) few_rows = ClusterLoops(flow, members, rows, /*packs_once=*/false, masked).write();
    if (few_rows) fusion->otherwise = std::make_shared<const TileFusion>(*few_rows);
    return fusion;
  }
  // With too many threads the groups run one by one, and the answer must not depend on that.
  for (size_t i = 0; i < members.size(); ++i) {
    if (order_of_sums(fusion->parts[members.size() - 1 - i]) !=
        order_of_sums(simplify_axes(flow.group(members[i])))) {
      return std::nullopt;
    }
  }
  if (!needs_fallback(widths)) return fusion;
  const Dim blocks = count_of(fusion->grid);
  const Dim threads = run_time_threads();
  fusion->when =
      (8 * blocks) - (7 * threads * ceil_div(blocks, threads));  // They may idle an eighth of the time.
  const Cut& band = cuts.back();
  const Dim spare_rows = extent_of(flow.draft(members[0]).parallel_axes[band.axis]) - band.size;
  if (!spare_rows.is_constant()) fusion->when = min(fusion->when, spare_rows);  // Its size was only a guess.
  return fusion;
}

Draft within(Draft draft, const Box& box, const std::vector<LocalBlock>& locals) {
  Substitution to_block;
  for (const auto& [axis, span] : box) {
    if (span.is_whole()) continue;
    const Dim inside = span.count == 1 ? 0 : new_index("i", span.count);
    to_block.set(axis, span.first + inside);
    std::ranges::replace(draft.parallel_axes, axis, inside);
  }
  std::erase(draft.parallel_axes, Dim(0));
  const auto local_of = [&](const Tensor& tensor) {
    return std::ranges::find_if(locals, [&](const LocalBlock& local) { return local.tensor.is(tensor); });
  };
  const auto in_block = [](const Dim& index, const Span& span) {
    return span.width == 1 ? 0 : index - span.first;
  };
  Rewriter rewrite(to_block, [&](const Expr& node) {
    const auto local = node->op == Op::read ? local_of(tensor_of(node)) : locals.end();
    if (local == locals.end()) return node;
    std::vector<Expr> indices = node->operands;
    for (size_t i = 0; i < indices.size(); ++i) {
      if (!local->region[i].is_whole()) indices[i] = in_block(indices[i]->size, local->region[i]);
    }
    return read(local->block, indices);
  });
  for (Member& member : draft.members) {
    member.indices = to_block(member.indices);
    for (Expr& formula : member.formulas) formula = rewrite(formula);
    const auto local = local_of(member.stage);
    if (local == locals.end()) continue;
    member.stage = local->block;
    for (size_t i = 0; i < member.indices.size(); ++i) {
      member.indices[i] = in_block(member.indices[i], local->region[i]);
    }
  }
  return draft;
}

}  // namespace opsmith::detail
