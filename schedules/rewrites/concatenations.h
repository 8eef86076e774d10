#pragma once

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// A concatenation is a select among its pieces, which copies them. Where most of it comes straight from
/// contractions, this makes it a `Join`, so that those write into it. Maps of it move into its pieces:
///
///   y = relu(concat(conv(x), conv(z)))    ->    y = join(relu(conv(x)), relu(conv(z)))
std::vector<Tensor> write_into_concatenations(const std::vector<Tensor>& tensors,
                                              const Separation& separation);

}  // namespace opsmith::detail
