#include "opsmith/schedules/cpu/variants.h"

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/patterns.h"
#include "opsmith/schedules/cpu/rules.h"

namespace opsmith::detail {
namespace {

/// What the checks say of a size directly, as those of a `range` do.
std::pair<int64_t, int64_t> bounds_of(const Dim& size, const std::vector<SizeCheck>& checks) {
  std::pair<int64_t, int64_t> bounds = {0, INT64_MAX};
  for (const SizeCheck& check : checks) {
    const std::optional<int64_t> limit = check.expected.constant();
    if (check.got != size || !limit) continue;
    if (check.relation == SizeCheck::Relation::at_least) bounds.first = std::max(bounds.first, *limit);
    if (check.relation == SizeCheck::Relation::at_most) bounds.second = std::min(bounds.second, *limit);
  }
  return bounds;
}

/// With M = 1, a matmul uses each element of B once, so it does better to read them where they are than to
/// pack them.
std::vector<LoopNest> as_matvec(const Group& group, const std::vector<SizeCheck>& checks,
                                const Machine& machine) {
  const Matmul& matmul = *group.matmul;
  const Dim m = matmul.m_extent();
  if (matmul.m.size() != 1 || m.is_constant() || bounds_of(m, checks).first > 1) return {};
  Knobs defaults;
  LoopNest nest = schedule_in_tasks(group, matmul.m, machine, defaults);
  nest.when = 1 - m;
  return {nest};
}

/// Packed weights that only one row meets are streamed from memory, and widened in registers.
std::vector<LoopNest> as_matvec_of_weights(const Group& group, const std::vector<SizeCheck>& checks,
                                           const Machine& machine) {
  const Matmul& matmul = *group.matmul;
  const Dim m = matmul.m_extent();
  // The general loops do as well where the weights lie in L2, and need no widening.
  const Dim elements = tensor_of(main_load(matmul.b)).shape().element_count();
  if (matmul.b->op == Op::read && proves_at_most(elements * size_of(matmul.b.dtype()), l2_bytes)) return {};
  if (proves_at_most(2, m) || m.is_constant() || bounds_of(m, checks).first > 1) return {};

  Group one_row = substituted(group, {matmul.m, std::vector<Dim>(matmul.m.size())});
  for (const Dim& axis : matmul.m) std::erase(one_row.parallel_axes, axis);
  Knobs defaults;
  LoopNest nest = schedule_group(classified(one_row), machine, defaults);
  nest.when = min(m - 1, 1 - m);
  return {nest};
}

/// Rows shorter than a vector can share one only if their length is a constant.
std::vector<LoopNest> for_each_short_length(const Group& group, const std::vector<SizeCheck>& checks,
                                            const Machine& machine) {
  constexpr int64_t longest = 8;  // A vector of f32 on AVX2.
  if (group.parallel_axes.size() + group.reduction_axes.size() < 2) return {};
  const Dim length =
      extent_of(group.reduction_axes.empty() ? group.parallel_axes.back() : group.reduction_axes.back());
  const auto [low, high] = bounds_of(length, checks);
  if (as_atom(length) == nullptr || as_atom(length)->kind != Atom::Kind::symbol || high > longest) return {};
  std::vector<LoopNest> nests;
  for (int64_t value = std::max<int64_t>(low, 1); value <= high; ++value) {
    const Substitution fix({length}, {value});
    Group fixed = substituted(group, fix);
    fixed.parallel_axes = fix(fixed.parallel_axes);
    Knobs defaults;
    nests.push_back(schedule_group(classified(simplify_axes(fixed)), machine, defaults));
    nests.back().when = min(length - value, value - length);
  }
  return nests;
}

}  // namespace

std::vector<LoopNest> special_cases(const Group& group, const std::vector<SizeCheck>& checks,
                                    const Machine& machine) {
  if (group.scatter_indices || group.step_loop || group.pattern == Pattern::stencil) return {};
  if (!group.matmul) return for_each_short_length(group, checks, machine);
  if (has_index(count_of(group.matmul->k))) return {};
  return group.matmul->b_is_packed ? as_matvec_of_weights(group, checks, machine)
                                   : as_matvec(group, checks, machine);
}

}  // namespace opsmith::detail
