#pragma once

// The layout in which a contraction reads its vectors best: [panel, sweep..., column within the panel].

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// A whole number of vectors on every target, so that one copy of the weights serves them all.
inline constexpr int64_t panel_columns = 16;

/// The elements of a factor, laid out in panels.
struct Panels {
  std::vector<Dim> indices;  // A variable for each axis of the layout.
  Expr value;                // The element there. Lanes past the last column repeat it.
  std::vector<Dim> places;   // Where the factor's own axes lead.
};

/// `outer` and `sweep` are the factor's other axes.
Panels panels_of(const Expr& factor, const std::vector<Dim>& outer, const Dim& column,
                 const std::vector<Dim>& sweep);

/// Whether the stage is always stored, and has such a shape.
bool holds_packed_weights(const Tensor& stage);

/// Among a factor's loads, the one from the most memory.
Expr main_load(const Expr& factor);

/// Whether `factor` is a load from such a layout, or unpacks its weights from several, so that even its last
/// panel can be read whole.
bool lies_in_panels(const Expr& factor, const Dim& column, const std::vector<Dim>& sweep);

}  // namespace opsmith::detail
