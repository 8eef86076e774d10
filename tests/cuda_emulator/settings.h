#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

namespace cuda_emulator {

/// From the environment, as CUDA_EMULATOR_<name>:
///
///   VERSION  of the driver        DEVICES  how many there are
///   BYTES    of any allocation    NOTES    with 1, each copy, launch and wait prints a line
///   LACKS    a kernel that has this text is refused
inline const char* text_setting(const std::string& name) {
  return std::getenv(("CUDA_EMULATOR_" + name).c_str());
}

inline int64_t setting(const std::string& name, int64_t by_default) {
  const char* const text = text_setting(name);
  return text != nullptr ? std::stoll(text) : by_default;
}

}  // namespace cuda_emulator
