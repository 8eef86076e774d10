#include "opsmith/schedules/gpu/in_order.h"

#include <algorithm>
#include <map>

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/reduction_passes.h"
#include "opsmith/schedules/gpu/nest.h"

namespace opsmith::detail {
namespace {

constexpr int64_t scanned_per_thread = 8;  // Enough that the block's ten barriers cost little.
constexpr int64_t longest_thread_scan = 256;
constexpr int64_t few_scans = 1024;  // Fewer threads than this leave most of a GPU idle.

/// Terms arrive one at a time, so only a wide total keeps a long sum growing.
DType running_dtype(const Reduction& reduction) {
  const bool is_wide = reduction.is_scan && !reduction.combiner && is_float(reduction.value.dtype());
  return is_wide ? f64 : reduction.long_total_dtype();
}

/// The writes that add a point to the `totals`, with a scan's own.
std::vector<Write> with_point_added(const std::vector<Reduction>& reductions,
                                    const std::vector<Tensor>& totals, const std::vector<Write>& scanned) {
  std::vector<Expr> before;
  std::vector<Expr> terms;
  for (size_t i = 0; i < totals.size(); ++i) {
    before.push_back(load(totals[i], 0));
    terms.push_back(cast(reductions[i].value, totals[i].dtype()));
  }
  const std::vector<Expr> after = combined_values(reductions, before, terms);
  std::vector<Write> writes;
  Rewriter so_far;
  for (size_t i = 0; i < totals.size(); ++i) {
    writes.push_back({totals[i], 0, after[i]});
    so_far.replace(reductions[i].total, cast(after[i], reductions[i].total.dtype()));
  }
  std::ranges::copy(rewritten(scanned, so_far), std::back_inserter(writes));
  return writes;
}

Body row_in_order(const Group& row, GpuNest& whole) {
  if (row.scatter_indices) {
    return nest(row.reduction_axes, where_in_range(*row.scatter_indices, one_step(row.inner_writes)));
  }
  const std::vector<int> levels = reduction_levels(row.reductions);
  std::map<int, std::vector<Reduction>> passes;
  for (size_t i = 0; i < levels.size(); ++i) passes[levels[i]].push_back(row.reductions[i]);
  Body body;
  Rewriter finished;
  for (const auto& [level, reductions] : passes) {
    std::vector<Tensor> totals;
    std::vector<Write> clear;
    for (const Reduction& reduction : reductions) {
      const DType dtype = running_dtype(reduction);
      totals.push_back(whole.registers.emplace_back(new_buffer("total", dtype, 1)));
      clear.push_back({totals.back(), 0, reduction.identity(dtype)});
    }
    const std::vector<Write> writes =
        with_point_added(reductions, totals, row.is_scan() ? row.inner_writes : std::vector<Write>());
    body = body + one_step(clear) + nest(row.reduction_axes, one_step(rewritten(writes, finished)));
    for (size_t i = 0; i < totals.size(); ++i) {
      finished.replace(reductions[i].total, cast(load(totals[i], 0), reductions[i].total.dtype()));
    }
  }
  if (!row.is_scan()) body = body + nest(row.reduction_axes, one_step(rewritten(row.inner_writes, finished)));
  return body + one_step(rewritten(row.outer_writes, finished));
}

/// Each thread's total becomes that of all threads before it, and of `carry`, which then has the whole
/// block's too. The reach doubles at each round, between the two halves of `shared`.
Body scan_across_threads(Op combine, const Tensor& total, const Tensor& carry, const Tensor& shared) {
  const Dim& thread = GpuNest::own_thread();
  int64_t half = 0;
  const auto after = [&](int64_t reach, const Expr& own) {
    return select(Expr(thread) < reach, own,
                  make(combine, {load(shared, half + max(thread - reach, 0)), own}));
  };
  Body body = one_step({{shared, thread, load(total, 0)}}) + barrier();
  for (int64_t reach = 1; reach < threads_per_block; reach *= 2, half = threads_per_block - half) {
    body =
        body +
        one_step({{shared, threads_per_block - half + thread, after(reach, load(shared, half + thread))}}) +
        barrier();
  }
  const Expr whole = make(combine, {load(carry, 0), load(shared, half + threads_per_block - 1)});
  return body + one_step({{total, 0, after(1, load(carry, 0))}, {carry, 0, whole}}) + barrier();
}

}  // namespace

LoopNest gpu_in_order_rule(const Group& group) {
  GpuNest nest(group.scatter_indices ? "scatter" : group.is_scan() ? "scan" : "in order");
  const Dim count = count_of(group.parallel_axes);
  const Dim block = nest.grid.emplace_back(new_index("block", ceil_div(count, threads_per_block)));
  nest.body = if_below((block * threads_per_block) + GpuNest::own_thread(), count, [&](const Dim& position) {
    const Group row = substituted(group, at_position(group.parallel_axes, position));
    return where_in_range(row.loaded_indices, row_in_order(row, nest));
  });
  return nest;
}

/// Each thread adds up a short run, learns what comes before that, and goes through it again.
std::optional<LoopNest> gpu_block_scan_rule(const Group& group) {
  const Dim points = count_of(group.reduction_axes);
  const Reduction& scan = group.reductions[0];
  // A product of some factors may overflow where that of all so far is 0.
  if (scan.combiner || scan.combine == Op::multiply || has_index(points) || !group.loaded_indices.empty() ||
      proves_at_most(points, longest_thread_scan) ||
      (!proves_at_most(count_of(group.parallel_axes), few_scans) &&
       contiguity(group, group.parallel_axes.back()) > contiguity(group, group.reduction_axes.back()))) {
    return std::nullopt;
  }
  GpuNest nest("block scan");
  nest.grid = group.parallel_axes;
  const DType dtype = running_dtype(scan);
  const Tensor total = nest.registers.emplace_back(new_buffer("total", dtype, 1));
  const Tensor carry = nest.registers.emplace_back(new_buffer("carry", dtype, 1));
  const Tensor shared = nest.scratch.emplace_back(new_buffer("totals", dtype, 2 * threads_per_block));
  const auto take_chunk = [&](const Dim& chunk) {
    const Dim first = ((chunk * threads_per_block) + GpuNest::own_thread()) * scanned_per_thread;
    const auto through_the_run = [&](const std::vector<Write>& scanned) {
      return loop("k", scanned_per_thread, [&](const Dim& k) {
        return if_below(first + k, points, [&](const Dim& at) {
          Rewriter rewrite(at_position(group.reduction_axes, at));
          return one_step(rewritten(with_point_added({scan}, {total}, scanned), rewrite));
        });
      });
    };
    return one_step({{total, 0, scan.identity(dtype)}}) + through_the_run({}) +
           scan_across_threads(scan.combine, total, carry, shared) + through_the_run(group.inner_writes);
  };
  nest.body = one_step({{carry, 0, scan.identity(dtype)}}) +
              loop("chunk", ceil_div(points, threads_per_block * scanned_per_thread), take_chunk);
  return nest;
}

}  // namespace opsmith::detail
