// Stands in for libnvidia-ml.so.1, which counts GPUs without starting CUDA.

#include "settings.h"

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" {
int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = static_cast<unsigned>(cuda_emulator::setting("DEVICES", 1));
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
