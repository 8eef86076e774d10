#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace opsmith {

/// The CPUs that a kernel runs on. Each x86-64 level runs the code of those before it.
enum class Target : uint8_t { host, x86_64_v2, x86_64_v3, x86_64_v4, aarch64 };

/// The best target that this machine runs; never `Target::host`.
Target host_target();
bool runs_here(Target target);

/// "x86-64-v3"
std::string to_string(Target target);
Target parse_target(std::string_view name);

/// What float32 work trades for speed. See docs/numerics.md.
enum class ImplMode : uint8_t { high_performance, high_precision };

std::string to_string(ImplMode mode);
ImplMode parse_impl_mode(std::string_view name);

}  // namespace opsmith
