#pragma once

// A product whose rows are too long for the cache is *streamed*: it is made a block at a time, and each block
// goes straight into what reduces those rows. Logits over a vocabulary are then never stored.
//
//            pieces ->
//          +-----+-----+-----+--+
//   rows   |block|     |     |  |  ->  sums, argmax and a log-sum-exp       streamed_sums.h
//          +-----+-----+-----+--+  ->  the k best                           streamed_top.h
//          |     |     |     |  |

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// `groups` are in running order. Those that it streams leave the tile fusions that they were in.
std::vector<Group> stream_products(std::vector<Group> groups, const std::vector<Tensor>& results);

}  // namespace opsmith::detail
