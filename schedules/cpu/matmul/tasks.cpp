#include "opsmith/schedules/cpu/matmul/tasks.h"

#include <algorithm>

#include "opsmith/schedules/analysis/tiling.h"

namespace opsmith::detail {

namespace {

// MC, for packed weights. Fewer rows would not hide the fetching of B, and more would push the totals out of
// L2.
constexpr int64_t least_mc = 160;
constexpr int64_t most_mc = 384;
constexpr int64_t usual_k = 1024;             // The guess for a symbolic K.
constexpr int64_t even_tasks_per_thread = 4;  // With this many, one more or less matters little.

/// Each block of M reads all of B, so there are only as many as L2 asks for.
Dim m_blocks_for_cache(const Matmul& matmul, int64_t nc) {
  const int64_t bytes = size_of(matmul.b.dtype());
  if (!matmul.b_is_packed) {
    const int64_t mc = (l2_bytes / 3 / (nc * bytes)) + 1;  // The totals get a third, beside A and B.
    return max(ceil_div(most_of(matmul.m_extent()), mc), 1);
  }
  // A's rows should stay in L2 from one block of N to the next.
  const int64_t k = count_of(matmul.k).constant().value_or(usual_k);
  const int64_t mc = std::clamp(l2_bytes / (k * bytes), least_mc, most_mc);
  return max((most_of(matmul.m_extent()) + (mc / 2)) / mc, 1);
}

/// The number that the blocks of M should be a multiple of, so that no thread is left idle.
Dim m_blocks_for_threads(const Matmul& matmul, const Dim& other_tasks, const Dim& threads) {
  // With M > N, a thread does better to keep to the rows that it wrote in the layer before.
  if (matmul.b_is_packed && matmul.batch.empty() &&
      proves_at_most(matmul.n_extent() + 1, matmul.m_extent())) {
    return threads;
  }
  const Dim is_uneven = min(other_tasks % threads, 1);
  return max(is_uneven * min(threads, ceil_div(even_tasks_per_thread * threads, other_tasks)), 1);
}

}  // namespace

TaskTile cut_into_tasks(const Matmul& matmul, int64_t mr, int64_t nc, const Machine& machine,
                        LoopNest& nest) {
  const std::optional<Dim>& threaded = matmul.threaded_axis;
  const auto add_axis = [&](const char* name, const Dim& count) -> Dim {
    return count == 1 && !threaded ? 0 : nest.grid.emplace_back(new_index(name, count));
  };
  const Dim m = matmul.m_extent();
  const Dim& n = matmul.n_extent();
  const bool is_within_a_task = machine.threads == 1;  // As a part of a tile-fused kernel is.
  const bool threads_m = threaded && std::ranges::count(matmul.m, *threaded) > 0;
  const Dim n_blocks = is_within_a_task && proves_at_most(n, nc) ? 1 : ceil_div(n, nc);

  TaskTile task;
  nest.grid = matmul.batch;
  Dim m_block = 0;
  if (const std::optional<int64_t> most_m = constant_bound(m);
      is_within_a_task && most_m && *most_m <= most_mc) {
    task.mc = mr * ceil_div(*most_m, mr);
    task.m_count = m;
  } else {
    const Dim other_tasks = max(n_blocks * count_of(matmul.batch), 1);
    const Dim unit = threads_m || is_within_a_task
                         ? machine.threads
                         : m_blocks_for_threads(matmul, other_tasks, machine.threads);
    const Dim m_blocks = max(unit * ceil_div(m_blocks_for_cache(matmul, nc), unit), 1);
    task.mc = mr * named_size(nest, "more_tiles", max(ceil_div(ceil_div(most_of(m), mr), m_blocks), 1));
    m_block = add_axis("m_block", ceil_div(m, task.mc));
    task.first_m = m_block * task.mc;
    task.m_count = min(task.mc, m - task.first_m);
  }
  const Dim n_block = add_axis("n_block", n_blocks);
  task.first_n = n_block * nc;
  task.n_count = min(nc, n - task.first_n);

  if (threaded) nest.threaded_axis = threads_m ? m_block : threaded == matmul.n ? n_block : *threaded;
  return task;
}

}  // namespace opsmith::detail
