#pragma once

#include <algorithm>

#include "ptx.h"

namespace cuda_emulator {

/// `mul.wide.s32`, as its three parts.
struct Opcode {
  std::vector<std::string> parts;

  const std::string& name() const { return parts.front(); }
  const std::string& type() const { return parts.back(); }
  bool has(std::string_view part) const { return std::ranges::find(parts, part) != parts.end(); }
};

inline size_t bytes_of(const std::string& type) { return std::stoull(type.substr(1)) / 8; }

/// For an instruction that only takes registers and gives one. Those that approximate, flush subnormals or
/// round other than to the nearest are faults, since no kernel of ours may have them.
Operation operation_of(const Opcode& opcode);

}  // namespace cuda_emulator
