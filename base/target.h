#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace opsmith {

/// The CPUs that a kernel runs on. Each x86-64 level runs the code of those before it. The last three add
/// dot products of bytes to x86-64-v4 or to aarch64.
enum class Target : uint8_t {
  host,
  x86_64_v2,
  x86_64_v3,
  x86_64_v4,
  aarch64,
  zen4,
  sapphire_rapids,
  aarch64_dotprod,
};

/// The best x86-64 level that this machine runs, or `aarch64`.
Target host_target();
bool runs_here(Target target);

/// "x86-64-v3"
std::string to_string(Target target);
Target parse_target(std::string_view name);

/// What float32 work trades for speed. See docs/reference/numerics.md.
enum class ImplMode : uint8_t { high_performance, high_precision };

std::string to_string(ImplMode mode);
ImplMode parse_impl_mode(std::string_view name);

}  // namespace opsmith
