#pragma once

// Groups and loop nests as text, for `print_ir`, `explain` and the dumps of passes.

#include <unordered_map>

#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// Tells apart the buffers that share a name.
class BufferNames {
 public:
  std::string operator()(const Tensor& buffer);

 private:
  std::unordered_map<const Stage*, std::string> names_;
  std::unordered_map<std::string, int> uses_;
};

std::string describe(const Group& group, BufferNames& name_of);
std::string describe(const FusedKernel& kernel, BufferNames& name_of);
std::string describe(const LoopNest& nest, BufferNames& name_of);

}  // namespace opsmith::detail
