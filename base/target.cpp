#include "opsmith/base/target.h"

#include <sys/auxv.h>

#include "opsmith/base/cpu.h"
#include "opsmith/base/text.h"

namespace opsmith {
namespace {

constexpr std::string_view target_names[] = {"host",    "x86-64-v2", "x86-64-v3",       "x86-64-v4",
                                             "aarch64", "zen4",      "sapphire-rapids", "aarch64-dotprod"};
constexpr std::string_view mode_names[] = {"high_performance", "high_precision"};

}  // namespace

Target host_target() {
#ifdef __aarch64__
  return Target::aarch64;
#else
  // These also ask whether the operating system saves the wider registers.
  __builtin_cpu_init();
  // LLVM may use all that a level includes, and a hypervisor may hide any one feature.
  const bool v2 = __builtin_cpu_supports("x86-64-v2") && __builtin_cpu_supports("sse3") &&
                  __builtin_cpu_supports("ssse3") && __builtin_cpu_supports("sse4.1") &&
                  __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  const bool v3 = v2 && __builtin_cpu_supports("avx") && __builtin_cpu_supports("avx2") &&
                  __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
                  __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("f16c") &&
                  __builtin_cpu_supports("lzcnt") && __builtin_cpu_supports("movbe");
  const bool v4 = v3 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                  __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512cd");
  if (!v2) detail::fail("this CPU lacks SSE4.2, and opsmith needs at least x86-64-v2");
  return v4 ? Target::x86_64_v4 : v3 ? Target::x86_64_v3 : Target::x86_64_v2;
#endif
}

Target detail::host_with_dot_products() {
  const Target host = host_target();
#ifdef __aarch64__
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? Target::aarch64_dotprod : host;
#else
  // Halide turns VNNI on only along with all else that one of these two CPUs has.
  const bool has_what_both_have =
      host == Target::x86_64_v4 && __builtin_cpu_supports("avx512vnni") &&
      __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vbmi") &&
      __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512bitalg") &&
      __builtin_cpu_supports("avx512ifma") && __builtin_cpu_supports("avx512vpopcntdq") &&
      __builtin_cpu_supports("gfni");
  if (!has_what_both_have) return host;
  if (__builtin_cpu_supports("sse4a")) return Target::zen4;
  return __builtin_cpu_supports("avx512fp16") && __builtin_cpu_supports("avxvnni") ? Target::sapphire_rapids
                                                                                   : host;
#endif
}

bool runs_here(Target target) {
  if (detail::level_of(target) != target) return target == detail::host_with_dot_products();
  const Target host = host_target();
  return target == Target::host || target == host || (host != Target::aarch64 && target < host);
}

std::string to_string(Target target) { return std::string(target_names[static_cast<int>(target)]); }
Target parse_target(std::string_view name) {
  return detail::parse_enum<Target>("target", name, target_names);
}

std::string to_string(ImplMode mode) { return std::string(mode_names[static_cast<int>(mode)]); }
ImplMode parse_impl_mode(std::string_view name) {
  return detail::parse_enum<ImplMode>("impl_mode", name, mode_names);
}

}  // namespace opsmith
