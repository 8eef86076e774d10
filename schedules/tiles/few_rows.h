#pragma once

// A decoder's step has a row or two of scores for each head, and a long cache of keys and values. So a task
// takes a *piece* of the cache, for all of the heads that share it, and two small kernels put the pieces
// together:
//
//   parallel piece, shared head:                            for each row:
//     x[heads, piece] = q * k                                 peak and sum, from each piece's own: row_pieces.h
//     p = exp(x - the piece's peak)                           weight[piece] = exp(its peak - peak) / sum
//     partial[piece, heads, d] = p * v                      y[row, d] = sum of weight * partial

#include "opsmith/schedules/tiles/masked_columns.h"

namespace opsmith::detail {

/// Nothing, unless the cluster starts with a product, perhaps a reduction of its rows, and a product along
/// them.
std::optional<TileFusion> in_pieces(const Cluster& cluster, const std::optional<MaskedColumns>& masked);

}  // namespace opsmith::detail
