// Preloaded, this makes opsmith take the CPU for an OPSMITH_TEST_CPU, which is x86-64-v4, zen4 or
// sapphire-rapids. Each task of generated code is then only noted, and Bochs runs those of a launch together.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <mutex>
#include <vector>

#include "machine.h"
#include "opsmith/base/cpu.h"
#include "opsmith/base/text.h"
#include "opsmith/runtime/loader/loader.h"
#include "opsmith/runtime/threads/thread_pool.h"

namespace opsmith {
namespace {

std::mutex mutex;
thread_local std::vector<bochs::Call> noted;

int note(void* const* buffers, const int64_t* sizes, void* scratch, int64_t task,
         decltype(bochs::Call::function) function) {
  noted.push_back({function, buffers, sizes, scratch, task});
  return 0;
}

/// Calls `note` with one more argument.
struct [[gnu::packed]] Thunk {
  uint16_t to_r8 = 0xB849;
  void* function = nullptr;
  uint16_t to_rax = 0xB848;
  decltype(note)* target = note;
  uint16_t jump_to_rax = 0xE0FF;
};

void* thunk_for(void* function) {
  constexpr size_t most = 1 << 20;
  const std::scoped_lock lock(mutex);
  static auto* const thunks = static_cast<Thunk*>(mmap(
      nullptr, most * sizeof(Thunk), PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  static size_t count = 0;
  if (count == most) detail::fail("got more than {} functions to run in Bochs", most);
  return new (&thunks[count++]) Thunk{.function = function};
}

}  // namespace

Target host_target() { return Target::x86_64_v4; }

Target detail::host_with_dot_products() {
  const char* const name = std::getenv("OPSMITH_TEST_CPU");
  return name != nullptr ? parse_target(name) : host_target();
}

void* detail::LoadedObject::symbol(const std::string& name) const { return thunk_for(symbols_.at(name)); }

void detail::run_in_parallel(int64_t tasks, int /*threads*/, Job job) {
  for (int64_t task = 0; task < tasks; ++task) job.run(job.closure, task, 0);
  if (noted.empty()) return;
  const std::scoped_lock lock(mutex);
  static std::map<pid_t, bochs::Machine> machines;  // A child needs its own.
  machines.try_emplace(getpid(), GUEST_ROM).first->second.run(noted);
  noted.clear();
}

}  // namespace opsmith
