#pragma once

// Which kind of loop a group is. The first of these that fits decides:
//
//   stencil            a convolution or a pooling, for which layouts chose lanes along the pixels
//   matmul             its one reduction is a contraction
//   scatter, scan      its reduction axes have to be taken in order
//   transpose          a map that reads across the rows that it writes
//   map                no reduction
//   window             one reduction, over windows that overlap
//   short_reduction    too few terms to fill a vector: sum(x[k, i]) with k < 3
//   column_reduction   memory runs along a parallel axis: sum(x[k, i])
//   row_reduction      anything else: sum(x[i, k])

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// Records the group's pattern, and for a matmul its operands and axes. Its axes should be simplified first.
Group classified(Group group);

/// The same for each of the kernels' groups, and each part of their tile fusions.
std::vector<FusedKernel> classify(std::vector<FusedKernel> kernels);

/// The parallel axes that decide another axis's extent, as the piece of a long reduction does. Each of their
/// points is a task of its own.
std::vector<Dim> ragged_axes(const Group& group);

/// The group as one such task sees it: without `task_axes`, and with the axes that suit vector lanes last.
Group within_task(const Group& group, const std::vector<Dim>& task_axes);

/// The pattern of what `within_task` gives, which is never a stencil, a matmul or a routine.
Pattern pattern_within_task(const Group& group);

}  // namespace opsmith::detail
