#pragma once

#include "opsmith/compiler/kernels/kernels.h"
#include "opsmith/schedules/gpu/rules.h"

namespace opsmith::detail {

std::vector<Placement> place_launches(const LoweredGraph& lowered);

/// Puts the device's kernels in front of the CPU's, in each of the plans. Reports then name this device.
void add_device_kernels(const LoweredGraph& lowered, const std::vector<Placement>& placements, Device device,
                        const KernelCache& cache, std::vector<BuiltKernels>& built);

/// The loops of a launch that has been placed on the device, or with `as_code`, their PTX or OpenCL C.
std::string device_view_of(const Placement& placement, Device device, bool as_code);

}  // namespace opsmith::detail
