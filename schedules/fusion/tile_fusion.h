#pragma once

#include "opsmith/schedules/fusion/draft.h"
#include "opsmith/schedules/fusion/fusion.h"
#include "opsmith/schedules/ir/knobs.h"
#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// Gives a `Sequence` to a contraction and the reduction after it, and to a scatter with the maps before and
/// after it, where cutting them into blocks repeats no work. `groups` are the finished `drafts`, in running
/// order. It moves those of a sequence together.
void find_sequences(const std::vector<Draft>& drafts, std::vector<Group>& groups,
                    const std::vector<Tensor>& results, const Separation& separation);

/// The groups of each launch: a whole sequence, or else one.
std::vector<std::vector<Group>> gather_sequences(std::vector<Group> groups);

/// A variant for the sequence, and then one for each of its groups in turn. The knobs steer its contractions.
std::vector<LoopNest> schedule_sequence(const Sequence& sequence, const std::vector<Group>& groups,
                                        const Machine& machine, Knobs& knobs);

}  // namespace opsmith::detail
