#include "opsmith/schedules/factors.h"

#include <algorithm>

namespace opsmith::detail {
namespace {

bool uses(const Expr& value, const Dim& axis) { return std::ranges::count(indices_in(value), axis) > 0; }

/// The rows that `own` uses and `other` does not.
std::vector<Dim> own_rows(const Expr& own, const Expr& other, std::vector<Dim> rows) {
  std::erase_if(rows, [&](const Dim& row) { return !uses(own, row) || uses(other, row); });
  return rows;
}

/// Packing costs a pass over the factor for each of its other axes, and a window repeats its elements too.
/// So the factor with fewer rows of its own is packed; or else the one that has the output's last axis.
Roles assign_roles(Expr first, Expr second, const std::vector<Dim>& rows) {
  const auto burden = [&](const Expr& own, const Expr& other) {
    const std::vector<Dim> axes = own_rows(own, other, rows);
    return std::tuple(proves_at_most(extent_of(axes.back()), 3), axes.size(), axes.back() != rows.back());
  };
  if (burden(first, second) < burden(second, first)) std::swap(first, second);
  Roles roles{.packed = second,
              .direct = first,
              .column = own_rows(second, first, rows).back(),
              .lines = own_rows(first, second, rows),
              .batch = rows};
  if (roles.lines.size() > 2) roles.lines.erase(roles.lines.begin(), roles.lines.end() - 2);
  std::erase_if(roles.batch, [&](const Dim& row) {
    return row == roles.column || std::ranges::count(roles.lines, row) > 0;
  });
  return roles;
}

}  // namespace

std::optional<std::pair<Expr, Expr>> contraction_factors(Op combine, const Expr& value,
                                                         const std::vector<Dim>& rows) {
  if (combine != Op::add || value->op != Op::multiply || size_of(value.dtype()) < 4) {
    return std::nullopt;
  }
  const Expr& a = value->operands[0];
  const Expr& b = value->operands[1];
  if (own_rows(a, b, rows).empty() || own_rows(b, a, rows).empty()) return std::nullopt;
  return std::pair(a, b);
}

std::optional<Roles> contraction_roles(const Group& group) {
  if (group.folds.size() != 1 || !group.point_writes.empty() || group.row_writes.empty()) return std::nullopt;
  const Dim points = product_of(extents_of(group.sweep));
  const auto factors = contraction_factors(group.folds[0].combine, group.folds[0].value, group.rows);
  if (!factors || points == 0 || has_index(points)) return std::nullopt;
  return assign_roles(factors->first, factors->second, group.rows);
}

}  // namespace opsmith::detail
