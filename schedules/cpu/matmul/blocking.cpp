#include "opsmith/schedules/cpu/matmul/blocking.h"

namespace opsmith::detail {

Substitution ContractionShape::at_line(const Dim& line) const {
  return {roles.lines, unflatten(line, extents_of(roles.lines))};
}

Dim ContractionShape::own_offset(const Dim& panel, const Dim& term, const Dim& lane) const {
  return flatten({panel, term, lane}, {span / width, sweep.terms_per_block(), width});
}

std::vector<Expr> ContractionShape::in_lines(const Expr& value, const Substitution& point,
                                             const TilePart& part) const {
  const Expr at_point = Rewriter(point)(value);
  std::vector<Expr> values;
  for (int64_t line = 0; line < part.count; ++line) {
    Dim position = patch.first_line + (part.tile * height) + part.first + line;
    if (part.may_overhang) position = min(position, roles.line_count() - 1);
    values.push_back(Rewriter(at_line(position))(at_point));
  }
  return values;
}

std::vector<Expr> ContractionShape::in_vectors(const Expr& value, const Substitution& point, const Dim& panel,
                                               const Dim& lane) const {
  const Dim vector_count = ceil_div(extent_of(roles.column), lanes);
  const Expr at_point = Rewriter(point)(value);
  std::vector<Expr> vectors;
  for (int64_t v = 0; v < width / lanes; ++v) {
    Dim number = ((patch.first_column + (panel * width)) / lanes) + v;
    if (!proves_multiple(vector_count, width / lanes)) number = min(number, vector_count - 1);
    vectors.push_back(Rewriter({{roles.column}, {(number * lanes) + lane}})(at_point));
  }
  return vectors;
}

}  // namespace opsmith::detail
