#pragma once

// Launches that are no formula, and so are written by hand. Stored kernels call them by name, so a change to
// what one takes needs a new name.

#include "opsmith/runtime/plan/plan.h"

namespace opsmith::detail {

/// Null unless `name` is one of these:
///
/// `opsmith.sort_u32`, `opsmith.sort_u64`: for each row of keys, the u32 positions of the smallest, in order,
/// with ties by position. The buffers are the keys and the positions. The sizes are the number of rows, their
/// length, the positions wanted from each, and the rows of a task. Scratch is four keys for each in a row.
///
/// `opsmith.sort_rows_u32`, `opsmith.sort_rows_u64`: the same for one list, whose keys are rows of several
/// words. The sizes are the number of keys and their words.
///
/// `opsmith.suppress`: `non_max_suppression`. The buffers are the scores, the boxes with their lower edges
/// first, the most overlap followed by the score to exceed, and the result. The sizes are the rows of scores,
/// the classes, the boxes, the most to keep, and the rows of a task. Scratch is six floats for each box.
///
/// `opsmith.join`: lays the rows of its buffers side by side in the last one. The sizes are the number of
/// pieces, the rows, the bytes of a task, and the bytes of a row of each piece.
///
/// `opsmith.store_row`: copies its first buffer into its third, at the row that the second holds as an i64.
/// The one size is the bytes of a row.
///
/// `opsmith.store_end`: copies its first buffer over the end of its second. The sizes are the bytes of each.
TaskFunction find_routine(std::string_view name);

}  // namespace opsmith::detail
