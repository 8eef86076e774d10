#include "opsmith/schedules/tiles/winograd_transforms.h"

#include <numbers>

namespace opsmith::detail {

namespace {

// For m = 4 the points are 0, ±p, ±q and infinity. Being reciprocal, they keep the coefficients near 1.
constexpr double q = std::numbers::sqrt2;
constexpr double p = 1 / q;

Expr plus_scaled(const Expr& sum, double scale, const Expr& term) {
  return product_added(term, constant(scale, f32), sum);
}

}  // namespace

Exprs transform_image(const Exprs& d) {
  if (d.size() == 4) return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]};
  const Expr even_p = plus_scaled(d[4], -2, d[2]);
  const Expr odd_p = plus_scaled(d[3], -2, d[1]);
  const Expr even_q = plus_scaled(d[4], -0.5, d[2]);
  const Expr odd_q = plus_scaled(d[3], -0.5, d[1]);
  return {plus_scaled(d[0] + d[4], -2.5, d[2]), plus_scaled(even_p, p, odd_p),
          plus_scaled(even_p, -p, odd_p),       plus_scaled(even_q, q, odd_q),
          plus_scaled(even_q, -q, odd_q),       plus_scaled(d[1] + d[5], -2.5, d[3])};
}

Exprs transform_filter(const Exprs& g, int m) {
  if (!is_float(g[0].dtype())) return {g[0] * 2, g[0] + g[1] + g[2], g[0] - g[1] + g[2], g[2] * 2};
  const auto at = [&](double x, double divisor) {
    return (g[0] + (g[1] * x) + (g[2] * (x * x))) * (1 / divisor);
  };
  if (m == 2) return {g[0], at(1, 2), at(-1, 2), g[2]};
  return {g[0], at(p, -1.5), at(-p, -1.5), at(q, 6), at(-q, 6), g[2]};
}

Exprs transform_products(const Exprs& m) {
  const Expr sum_p = m[1] + m[2];
  const Expr gap_p = m[1] - m[2];
  if (!is_float(m[0].dtype())) return {(m[0] + sum_p) >> 1, (gap_p + m[3]) >> 1};
  if (m.size() == 4) return {m[0] + sum_p, gap_p + m[3]};
  const Expr sum_q = m[3] + m[4];
  const Expr gap_q = m[3] - m[4];
  return {m[0] + sum_p + sum_q, plus_scaled(gap_p * p, q, gap_q), plus_scaled(sum_p * 0.5, 2, sum_q),
          plus_scaled(plus_scaled(m[5], p / 2, gap_p), 2 * q, gap_q)};
}

Exprs along_each_axis(Exprs values, size_t rank, int length,
                      const std::function<Exprs(const Exprs&)>& transform) {
  for (size_t axis = 0; axis < rank; ++axis) {
    // The last axis is transformed, and becomes the first.
    std::vector<Exprs> lines;
    for (auto first = values.begin(); first != values.end(); first += length) {
      lines.push_back(transform({first, first + length}));
    }
    values.clear();
    for (size_t i = 0; i < lines[0].size(); ++i) {
      for (const Exprs& line : lines) values.push_back(line[i]);
    }
  }
  return values;
}

Exprs at_each_point(size_t rank, int length, const std::function<Expr(const std::vector<Dim>&)>& value) {
  const std::vector<Dim> extents(rank, length);
  Exprs values;
  for (int64_t i = 0; i < product_of(extents).evaluate(); ++i) values.push_back(value(unflatten(i, extents)));
  return values;
}

}  // namespace opsmith::detail
