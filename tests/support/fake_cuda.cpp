// Stands in for libcuda.so.1. Its memory is the host's, its kernels do nothing, and it tells stdout what it
// is asked. FAKE_CUDA_VERSION and FAKE_CUDA_BYTES set its age and its largest allocation, and with
// FAKE_CUDA_LACKS it refuses any kernel that has that text.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

constexpr int out_of_memory = 2;
constexpr int no_context = 201;
constexpr int bad_code = 218;

thread_local int contexts = 0;
int anything = 0;

int64_t setting(const char* name, int64_t by_default) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::stoll(text) : by_default;
}

int note(const char* what, size_t number) {
  std::printf("%s %zu\n", what, number);
  std::fflush(stdout);
  return contexts > 0 ? 0 : no_context;
}

template <class T>
int give(T* to, T value) {
  *to = value;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
extern "C" {
int cuDriverGetVersion(int* version) {
  return give(version, static_cast<int>(setting("FAKE_CUDA_VERSION", 12080)));
}
int cuInit(unsigned /*flags*/) { return 0; }
int cuDeviceGet(int* device, int number) { return give(device, number); }
int cuDeviceGetAttribute(int* value, int /*attribute*/, int /*device*/) { return give(value, 9); }
int cuDevicePrimaryCtxRetain(void** context, int /*device*/) { return give<void*>(context, &anything); }
int cuCtxPushCurrent_v2(void* /*context*/) { return give(&contexts, contexts + 1); }
int cuCtxPopCurrent_v2(void** /*context*/) { return give(&contexts, contexts - 1); }
int cuGetErrorString(int status, const char** text) {
  return give<const char*>(text, status == out_of_memory ? "out of memory" : "refused");
}

int cuMemAlloc_v2(void** memory, size_t bytes) {
  if (static_cast<int64_t>(bytes) > setting("FAKE_CUDA_BYTES", INT64_MAX)) return out_of_memory;
  *memory = std::calloc(bytes, 1);
  return note("allocate", bytes);
}
int cuMemFree_v2(void* memory) {
  std::free(memory);
  return 0;
}
int cuMemcpyHtoD_v2(void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  return note("upload", bytes);
}
int cuMemcpyDtoH_v2(void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  return note("download", bytes);
}

int cuModuleLoadData(void** module, const char* text) {
  const char* const lacks = std::getenv("FAKE_CUDA_LACKS");
  return lacks != nullptr && std::strstr(text, lacks) != nullptr ? bad_code : give<void*>(module, &anything);
}
int cuModuleUnload(void* /*module*/) { return 0; }
int cuModuleGetFunction(void** function, void* module, const char* /*name*/) {
  return give(function, module);
}
int cuFuncGetAttribute(int* value, int /*attribute*/, void* /*function*/) { return give(value, 1024); }
int cuLaunchKernel(void* /*function*/, unsigned blocks) { return note("launch", blocks); }
}
// NOLINTEND(readability-identifier-naming)
