#pragma once

#include "opsmith/compiler/explain.h"
#include "opsmith/compiler/kernels/kernels.h"
#include "opsmith/graph/graph.h"

namespace opsmith::detail {

/// Takes the words of `--show`.
KernelView parse_kernel_view(std::string_view name);

std::string view_of(const Graph& graph, const LoweredGraph& lowered, size_t launch,
                    const ScheduledLaunch& scheduled, Target target, KernelView view);

}  // namespace opsmith::detail
