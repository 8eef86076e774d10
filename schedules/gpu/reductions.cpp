// A block takes a few rows, and gives each a *team* of threads. Those stride through the reduction axes, and
// then combine their partial totals in shared memory, as a tree. For rows of 1,000, a block is two teams of
// 128:
//
//   thread   0    1   ...  127  |  128  ...  255
//   takes    k = 0, 128, ...    |  the same of the next row

#include "opsmith/schedules/gpu/reductions.h"

#include <algorithm>
#include <bit>
#include <map>

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/reduction_passes.h"
#include "opsmith/schedules/gpu/nest.h"

namespace opsmith::detail {
namespace {

constexpr int64_t longest_run = 64;  // A thread adds this many terms at a time, so that a sum keeps growing.

constexpr int64_t terms_per_thread = 8;  // Enough that combining a team's totals costs little.
constexpr int64_t loads_in_flight = 4;   // The unroll of a thread's loop, unless its formula is costly.
constexpr int costly_term = 32;

struct Teams {
  const char* rule;
  int64_t size;
  bool rows_are_inner;  // Whether neighbouring threads are of neighbouring rows, or else of one team.
};

/// Neighbouring threads have to load neighbouring elements, and a block should hold several rows if it can.
Teams teams_for(const Group& group) {
  const Dim points = count_of(group.reduction_axes);
  const bool has_columns =
      !group.parallel_axes.empty() && !group.reduction_axes.empty() &&
      !is_too_short_for_lanes(extent_of(group.parallel_axes.back())) &&
      contiguity(group, group.parallel_axes.back()) > contiguity(group, group.reduction_axes.back());
  // One thread can take a whole run where its neighbours' loads lie beside its own, as in columns and
  // windows.
  if (proves_at_most(points,
                     has_columns || group.reduction_axes.size() > 1 ? longest_run : terms_per_thread)) {
    return {"short reduction", 1, true};
  }
  // With fewer results, only larger teams fill a GPU.
  constexpr int64_t few_rows = 1024;
  constexpr int64_t few_columns = 4096;
  const bool has_few = proves_at_most(count_of(group.parallel_axes), has_columns ? few_columns : few_rows);
  if (has_columns) return {"columns", threads_per_block / (has_few ? warp / 2 : warp), true};
  if (has_index(most_of(points))) return {"ragged rows", warp, false};  // Most of those are short.
  if (!points.is_constant()) {
    return {"rows", has_few || has_index(points) ? threads_per_block : 2 * warp, false};
  }
  const auto whole = static_cast<int64_t>(std::bit_ceil<uint64_t>(points.evaluate()));
  return {"rows", std::clamp(whole / terms_per_thread, std::min(whole, warp), threads_per_block), false};
}

class ReductionWriter {
 public:
  explicit ReductionWriter(const Group& group)
      : teams_(teams_for(group)),
        nest_(teams_.rule),
        rows_per_block_(threads_per_block / teams_.size),
        stride_(teams_.rows_are_inner ? rows_per_block_ : 1),
        member_(GpuNest::own_thread() / stride_ % teams_.size),
        row_(new_index("row", count_of(group.parallel_axes))),
        group_(substituted(group, at_position(group.parallel_axes, row_))) {
    nest_.grid = {new_index("block", ceil_div(extent_of(row_), rows_per_block_))};
  }

  LoopNest write() {
    const std::vector<int> levels = reduction_levels(group_.reductions);
    std::map<int, std::vector<Reduction>> passes;
    for (size_t i = 0; i < levels.size(); ++i) passes[levels[i]].push_back(group_.reductions[i]);
    for (const auto& [level, reductions] : passes) add_pass(reductions);

    const Body for_the_row = if_below(
        member_, 1, [&](const Dim&) { return one_step(rewritten(group_.outer_writes, with_totals_)); });
    add(in_row(over_points(rewritten(group_.inner_writes, with_totals_), 0, iterations()) + for_the_row));
    return nest_;
  }

 private:
  void add(const Body& body) { nest_.body = nest_.body + body; }

  /// The last block may have threads with no row. They still have to reach every barrier.
  Body in_row(const Body& body) const {
    const Dim own =
        teams_.rows_are_inner ? GpuNest::own_thread() % rows_per_block_ : GpuNest::own_thread() / teams_.size;
    return {IfInRange{{row_, (nest_.grid[0] * rows_per_block_) + own},
                      where_in_range(group_.loaded_indices, body)}};
  }

  Dim iterations() const {
    const Dim points = count_of(group_.reduction_axes);
    return proves_multiple(points, teams_.size) ? points / teams_.size
                                                : ceil_div(points - member_, teams_.size);
  }

  Body over_points(const std::vector<Write>& writes, const Dim& first, const Dim& count) const {
    if (writes.empty()) return {};
    if (teams_.size == 1) return nest(group_.reduction_axes, one_step(writes));
    return unrolled_loop(
        "k", count, cost_of(values_of(writes)) > costly_term ? 1 : loads_in_flight,
        [](const Dim&) { return Body(); },
        [&](const Dim& iteration) {
          Rewriter rewrite(at_position(group_.reduction_axes, ((first + iteration) * teams_.size) + member_));
          return one_step(rewritten(writes, rewrite));
        });
  }

  void add_pass(const std::vector<Reduction>& reductions) {
    std::vector<Write> clear_totals;
    std::vector<Write> clear_runs;
    std::vector<Write> add_terms;
    std::vector<Write> add_runs;
    const bool is_one_run = proves_at_most(count_of(group_.reduction_axes), longest_run * teams_.size);
    for (const Reduction& reduction : reductions) {
      const Op combine = reduction.combine;
      const Expr& value = reduction.value;
      const Expr identity = constant(identity_of(combine, value.dtype()), value.dtype());
      const Tensor own = nest_.registers.emplace_back(new_buffer("partial", value.dtype(), 2));
      const Dim run = is_one_run ? 0 : 1;
      clear_totals.push_back({own, 0, identity});
      clear_runs.push_back({own, run, identity});
      add_terms.push_back({own, run, make(combine, {load(own, run), with_totals_(value)})});
      add_runs.push_back({own, 0, make(combine, {load(own, 0), load(own, run)})});
    }
    const auto in_runs = [&](const Dim& run) {
      return one_step(clear_runs) +
             over_points(add_terms, run * longest_run, min(iterations() - (run * longest_run), longest_run)) +
             one_step(add_runs);
    };
    add(one_step(clear_totals) + in_row(is_one_run
                                            ? over_points(add_terms, 0, iterations())
                                            : loop("run", ceil_div(iterations(), longest_run), in_runs)));
    combine_teams(reductions, clear_totals);
  }

  void combine_teams(const std::vector<Reduction>& reductions, const std::vector<Write>& partials) {
    const Dim& thread = GpuNest::own_thread();
    std::vector<Write> shared;
    for (size_t i = 0; i < reductions.size(); ++i) {
      const Expr own = load(partials[i].buffer, 0);
      if (teams_.size > 1) {
        shared.push_back(
            {nest_.scratch.emplace_back(new_buffer("totals", own.dtype(), threads_per_block)), thread, own});
      }
      with_totals_.replace(reductions[i].total,
                           teams_.size > 1 ? load(shared[i].buffer, thread - (member_ * stride_)) : own);
    }
    if (teams_.size == 1) return;
    add(one_step(shared) + barrier());
    for (int64_t half = teams_.size / 2; half > 0; half /= 2) {
      for (size_t i = 0; i < reductions.size(); ++i) {
        const Tensor& totals = shared[i].buffer;
        shared[i].value =
            make(reductions[i].combine, {load(totals, thread), load(totals, thread + (half * stride_))});
      }
      add(if_below(member_, half, [&](const Dim&) { return one_step(shared); }) + barrier());
    }
  }

  Teams teams_;
  GpuNest nest_;
  int64_t rows_per_block_;
  int64_t stride_;  // Between the threads of a team.
  Dim member_;
  Dim row_;
  Group group_;
  Rewriter with_totals_;
};

}  // namespace

LoopNest gpu_reduction_rule(const Group& group) { return ReductionWriter(group).write(); }

}  // namespace opsmith::detail
