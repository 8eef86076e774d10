#pragma once

// F(m, 3) along one axis, for m of 2 or 4: y = A^T ((G g) * (B^T d)). Integers take m = 2, with G doubled
// to keep it whole, and the results halved.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

using Exprs = std::vector<Expr>;

/// B^T d, for m + 2 neighbouring elements. It has to go straight to scratch memory: see `product_added`.
Exprs transform_image(const Exprs& d);
/// G g, for three taps.
Exprs transform_filter(const Exprs& g, int m);
/// A^T of the m + 2 products, which is the m results. That too has to go to scratch memory.
Exprs transform_products(const Exprs& m);

/// Applies `transform` along each axis of a row-major line or square.
Exprs along_each_axis(Exprs values, size_t rank, int length,
                      const std::function<Exprs(const Exprs&)>& transform);
/// `value(point)` for each point of a line or a square.
Exprs at_each_point(size_t rank, int length, const std::function<Expr(const std::vector<Dim>&)>& value);

}  // namespace opsmith::detail
