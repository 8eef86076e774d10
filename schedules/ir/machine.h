#pragma once

#include "opsmith/base/sizes.h"
#include "opsmith/base/target.h"

namespace opsmith::detail {

/// What `Op::add_dot_bytes` makes of its two words of bytes.
enum class ByteProducts : uint8_t {
  none,
  in_16_bits,          // pmaddubsw: unsigned by signed. Two neighbouring products have to add up to an i16.
  unsigned_by_signed,  // VNNI
  signed_by_signed,    // sdot
};

// Per core. These are Zen 2's and 3's, and about the smallest among the CPUs that the targets stand for.
inline constexpr int64_t l1_bytes = int64_t{32} << 10;
inline constexpr int64_t l2_bytes = int64_t{512} << 10;

/// The number of threads, which is known only at run time.
inline Dim run_time_threads() { return max(Dim(thread_count_symbol), 1); }

/// What the rules know about a target. It never comes from the machine that compiles, so that a target
/// always gets the same code, and so the same bits.
struct Machine {
  int vector_bytes;
  int vector_registers;
  ByteProducts byte_products;
  Dim threads = run_time_threads();  // Those that will share a nest.
  bool has_b_in_cache = false;       // The task has just packed or read a matmul's B.
  bool is_in_a_step = false;         // Of a recurrence, so what it reads lies in L1.
};

inline Machine machine_for(Target target) {
  using enum ByteProducts;
  switch (target == Target::host ? host_target() : target) {
    case Target::x86_64_v2: return {.vector_bytes = 16, .vector_registers = 16, .byte_products = in_16_bits};
    case Target::x86_64_v3: return {.vector_bytes = 32, .vector_registers = 16, .byte_products = in_16_bits};
    case Target::x86_64_v4: return {.vector_bytes = 64, .vector_registers = 32, .byte_products = in_16_bits};
    case Target::zen4:
    case Target::sapphire_rapids:
      return {.vector_bytes = 64, .vector_registers = 32, .byte_products = unsigned_by_signed};
    case Target::aarch64_dotprod:
      return {.vector_bytes = 16, .vector_registers = 32, .byte_products = signed_by_signed};
    default: return {.vector_bytes = 16, .vector_registers = 32, .byte_products = none};
  }
}

}  // namespace opsmith::detail
