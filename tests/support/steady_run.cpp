// Prints how often a session allocates in its first run, and then in a hundred more. It is a program of its
// own because it replaces `operator new`.

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "opsmith/runtime/session.h"

namespace {
std::atomic<int> allocations = 0;
}  // namespace

// Every allocation of the runtime's is this, or has a `shared_ptr` that comes from this.
void* operator new(size_t bytes) {
  ++allocations;
  void* memory = std::malloc(bytes + 1);
  if (memory == nullptr) std::abort();
  return memory;
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return operator new(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  opsmith::Session session(opsmith::Model::load(argv[1]));
  for (const opsmith::SessionTensor& input : session.inputs()) input.array();
  allocations = 0;
  session.run();
  const int at_first = allocations.exchange(0);
  for (int run = 0; run < 100; ++run) session.run();
  std::printf("%s, then %d\n", at_first > 0 ? "some" : "none", allocations.load());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
