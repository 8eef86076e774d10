// A block takes a few rows, and gives each a *team* of threads. Those stride through the sweep, and then fold
// their partial totals together in shared memory.

#include <algorithm>
#include <bit>

#include "opsmith/schedules/gpu/rules.h"
#include "opsmith/schedules/analysis/locality.h"

namespace opsmith::detail {
namespace {

constexpr int64_t longest_run = 64;  // A thread adds this many terms at a time, so that a sum keeps growing.

struct Teams {
  const char* rule;
  int64_t size;
  bool rows_are_inner;  // Whether neighbouring threads are of neighbouring rows, or else of one team.
};

/// Neighbouring threads have to load neighbouring elements, and a block should hold several rows if it can.
Teams teams_for(const Group& group) {
  const Dim points = count_of(group.sweep);
  const bool has_columns = !group.rows.empty() && !group.sweep.empty() &&
                           !proves_at_most(extent_of(group.rows.back()), 7) &&
                           contiguity(group, group.rows.back()) > contiguity(group, group.sweep.back());
  if (proves_at_most(points, has_columns || group.sweep.size() > 1 ? 64 : 8)) {
    return {"short reduction", 1, true};
  }
  const bool has_few_rows = proves_at_most(count_of(group.rows), has_columns ? 4096 : 1024);
  if (has_columns) return {"columns", has_few_rows ? 16 : 8, true};
  if (!points.is_constant()) {
    return {"rows", has_few_rows || has_index(points) ? threads_per_block : 64, false};
  }
  const auto whole = static_cast<int64_t>(std::bit_ceil<uint64_t>(points.evaluate()));
  return {"rows", std::clamp(whole / 8, std::min<int64_t>(whole, 32), threads_per_block), false};
}

class ReductionWriter {
 public:
  explicit ReductionWriter(const Group& group)
      : teams_(teams_for(group)),
        nest_(teams_.rule),
        rows_per_block_(threads_per_block / teams_.size),
        stride_(teams_.rows_are_inner ? rows_per_block_ : 1),
        member_(nest_.own_thread() / stride_ % teams_.size),
        row_(new_index("row", count_of(group.rows))),
        group_(substituted(group, at_position(group.rows, row_))) {
    nest_.grid = {new_index("block", ceil_div(extent_of(row_), rows_per_block_))};
  }

  LoopNest write() {
    // Folds share a pass until one needs another's total.
    std::vector<Fold> pass;
    for (const Fold& fold : group_.folds) {
      const std::vector<Expr> nodes = post_order({fold.value});
      if (std::ranges::any_of(pass, [&](const Fold& other) {
            return std::ranges::count(nodes, node_of(other.total), node_of) > 0;
          })) {
        add_pass(std::exchange(pass, {}));
      }
      pass.push_back(fold);
    }
    add_pass(pass);
    const Body for_the_row = if_below(
        member_, 1, [&](const Dim&) { return one_step(rewritten(group_.row_writes, with_totals_)); });
    add(in_row(over_points(rewritten(group_.point_writes, with_totals_), 0, turns()) + for_the_row));
    return nest_;
  }

 private:
  void add(const Body& body) { nest_.body = nest_.body + body; }

  /// The last block may have threads with no row. They still have to reach every barrier.
  Body in_row(const Body& body) const {
    const Dim own =
        teams_.rows_are_inner ? nest_.own_thread() % rows_per_block_ : nest_.own_thread() / teams_.size;
    return {Branch{{row_, (nest_.grid[0] * rows_per_block_) + own}, body}};
  }

  Dim turns() const {
    const Dim points = count_of(group_.sweep);
    return proves_multiple(points, teams_.size) ? points / teams_.size
                                                : ceil_div(points - member_, teams_.size);
  }

  Body over_points(const std::vector<Write>& writes, const Dim& first, const Dim& count) const {
    if (writes.empty()) return {};
    if (teams_.size == 1) return nest(group_.sweep, one_step(writes));
    return unrolled_loop(
        "k", count, cost_of(values_of(writes)) > 32 ? 1 : 4, [](const Dim&) { return Body(); },
        [&](const Dim& turn) {
          Rewriter rewrite(at_position(group_.sweep, ((first + turn) * teams_.size) + member_));
          return one_step(rewritten(writes, rewrite));
        });
  }

  void add_pass(const std::vector<Fold>& folds) {
    std::vector<Write> clear_totals;
    std::vector<Write> clear_runs;
    std::vector<Write> add_terms;
    std::vector<Write> add_runs;
    const bool is_one_run = proves_at_most(count_of(group_.sweep), longest_run * teams_.size);
    for (const auto& [combine, value, total, is_running] : folds) {
      const Expr identity = constant(identity_of(combine, value.dtype()), value.dtype());
      const Tensor own = nest_.registers.emplace_back(new_buffer("partial", value.dtype(), 2));
      const Dim run = is_one_run ? 0 : 1;
      clear_totals.push_back({own, 0, identity});
      clear_runs.push_back({own, run, identity});
      add_terms.push_back({own, run, make(combine, {load(own, run), with_totals_(value)})});
      add_runs.push_back({own, 0, make(combine, {load(own, 0), load(own, run)})});
    }
    if (folds.empty()) return;
    const auto in_runs = [&](const Dim& run) {
      return one_step(clear_runs) +
             over_points(add_terms, run * longest_run, min(turns() - (run * longest_run), longest_run)) +
             one_step(add_runs);
    };
    add(one_step(clear_totals) + in_row(is_one_run ? over_points(add_terms, 0, turns())
                                                   : loop("run", ceil_div(turns(), longest_run), in_runs)));
    fold_teams(folds, clear_totals);
  }

  void fold_teams(const std::vector<Fold>& folds, const std::vector<Write>& partials) {
    const Dim thread = nest_.own_thread();
    std::vector<Write> shared;
    for (size_t i = 0; i < folds.size(); ++i) {
      const Expr own = load(partials[i].buffer, 0);
      if (teams_.size > 1) {
        shared.push_back(
            {nest_.scratch.emplace_back(new_buffer("totals", own.dtype(), threads_per_block)), thread, own});
      }
      with_totals_.replace(folds[i].total,
                           teams_.size > 1 ? load(shared[i].buffer, thread - (member_ * stride_)) : own);
    }
    if (teams_.size == 1) return;
    add(one_step(shared) + Body{Barrier()});
    for (int64_t half = teams_.size / 2; half > 0; half /= 2) {
      for (size_t i = 0; i < folds.size(); ++i) {
        const Tensor& totals = shared[i].buffer;
        shared[i].value =
            make(folds[i].combine, {load(totals, thread), load(totals, thread + (half * stride_))});
      }
      add(if_below(member_, half, [&](const Dim&) { return one_step(shared); }) + Body{Barrier()});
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
