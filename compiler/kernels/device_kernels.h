#pragma once

#include "opsmith/compiler/kernels/kernels.h"

namespace opsmith::detail {

/// Where a launch runs when a GPU is preferred.
struct Placement {
  std::vector<LoopNest> nests;  // One for each of its groups, or none if it is left to the CPU.
  std::string reason;           // Then, why.
};

std::vector<Placement> place_launches(const LoweredGraph& lowered);

/// Puts the device's kernels in front of the CPU's, in each of the plans. Reports then name this device.
void add_device_kernels(const LoweredGraph& lowered, const std::vector<Placement>& placements, Device device,
                        const KernelCache& cache, std::vector<BuiltKernels>& built);

/// The loops of a launch that has been placed on the device, or with `as_code`, their PTX or OpenCL C.
std::string device_view_of(const Placement& placement, Device device, bool as_code);

}  // namespace opsmith::detail
