#pragma once

// A user's knobs for the kernels of a model. docs/guide/profiling.md has the format of their files.

#include "opsmith/compiler/kernels/tuning_records.h"
#include "opsmith/compiler/lower/lowered_graph.h"
#include "opsmith/schedules/ir/knobs.h"

namespace opsmith::detail {

/// By the launch's position.
using Steering = std::map<size_t, KnobValues>;

/// By its name, the start of that as in `k3`, or one of its nodes.
size_t find_launch(const Plan& plan, const std::string& name);

KnobValues read_knobs(const std::filesystem::path& file);
/// What `read_knobs` reads. Those that are not in `chosen` are comments.
std::string knobs_file_text(const std::vector<Offer>& offers, const KnobValues& chosen);

/// Throws unless the launch offers each of the knobs, with that value.
void check_knobs(const std::string& launch, const KnobValues& chosen, const std::vector<Offer>& offers);

}  // namespace opsmith::detail
