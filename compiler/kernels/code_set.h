#pragma once

#include <map>

#include "opsmith/codegen/cache/cache.h"
#include "opsmith/compiler/lower/lowered_graph.h"

namespace opsmith::detail {

/// On threads of its own: the runtime's pool would keep sessions waiting, and its tasks may not throw.
void compile_in_parallel(size_t count, const std::function<void(size_t)>& compile_one);

/// The machine code of some kernels, each distinct one once.
struct CodeSet {
  std::map<std::string, LaunchCode> by_hash;
  int compiled_count = 0;
  int cached_count = 0;
};

/// Takes each kernel from the cache, or else compiles it and stores it there. `compile` gets a position in
/// `hashes`, and runs on several threads at once.
CodeSet find_or_compile(const KernelCache& cache, const std::vector<std::string>& hashes,
                        const std::function<LaunchCode(size_t)>& compile);

/// The variants of code that was compiled for `buffers`, on the plan's own.
std::vector<Variant> variants_in_plan(const LaunchCode& code, const std::vector<Tensor>& buffers,
                                      const PendingLaunch& launch);

}  // namespace opsmith::detail
