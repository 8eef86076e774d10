#include "opsmith/schedules/cpu/variants.h"

#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/panels.h"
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

/// With one line, a contraction uses each packed element once, so it does better to read them where they are.
std::vector<LoopNest> for_one_line(const Group& group, const Roles& roles,
                                   const std::vector<SizeCheck>& checks, const Machine& machine) {
  const Dim count = roles.line_count();
  if (roles.lines.size() != 1 || count.is_constant() || bounds_of(count, checks).first > 1) return {};
  Knobs defaults;
  LoopNest nest = schedule_by_rows(group, roles.lines, machine, defaults);
  nest.when = 1 - count;
  return {nest};
}

/// Weights that only one line meets are streamed from memory, and unpacked in registers.
std::vector<LoopNest> for_one_line_of_panels(Group group, const Roles& roles,
                                             const std::vector<SizeCheck>& checks, const Machine& machine) {
  const Dim count = roles.line_count();
  // The general loops do as well where the weights lie in cache, and need no unpacking.
  const Dim elements = tensor_of(main_load(roles.packed)).shape().element_count();
  if (roles.packed->op == Op::read &&
      proves_at_most(elements * size_of(roles.packed.dtype()), machine.l2_bytes)) {
    return {};
  }
  if (proves_at_most(2, count) || count.is_constant() || bounds_of(count, checks).first > 1) return {};
  group = substituted(group, {roles.lines, std::vector<Dim>(roles.lines.size())});
  for (const Dim& line : roles.lines) std::erase(group.rows, line);
  Knobs defaults;
  LoopNest nest = schedule_group(group, machine, defaults);
  nest.when = min(count - 1, 1 - count);
  return {nest};
}

/// Rows shorter than a vector can share one only if their length is a constant.
std::vector<LoopNest> for_each_short_length(const Group& group, const std::vector<SizeCheck>& checks,
                                            const Machine& machine) {
  constexpr int64_t longest = 8;
  if (group.rows.size() + group.sweep.size() < 2) return {};
  const Dim length = extent_of(group.sweep.empty() ? group.rows.back() : group.sweep.back());
  const auto [low, high] = bounds_of(length, checks);
  if (as_atom(length) == nullptr || as_atom(length)->kind != Atom::Kind::symbol || high > longest) return {};
  std::vector<LoopNest> nests;
  for (int64_t value = std::max<int64_t>(low, 1); value <= high; ++value) {
    const Substitution fix({length}, {value});
    Group fixed = substituted(group, fix);
    fixed.rows = fix(fixed.rows);
    Knobs defaults;
    nests.push_back(schedule_group(simplify_axes(fixed), machine, defaults));
    nests.back().when = min(length - value, value - length);
  }
  return nests;
}

}  // namespace

std::vector<LoopNest> special_cases(const Group& group, const std::vector<SizeCheck>& checks,
                                    const Machine& machine) {
  if (group.choices) return {};
  const Group joined = with_columns_joined(group);
  const std::optional<Roles> roles = contraction_roles(joined);
  if (roles && roles->is_in_panels) return for_one_line_of_panels(joined, *roles, checks, machine);
  return roles ? for_one_line(group, *roles, checks, machine) : for_each_short_length(group, checks, machine);
}

}  // namespace opsmith::detail
