#pragma once

#include <cstdint>

namespace opsmith::detail {

/// The routine `opsmith.suppress`, which routines.h describes.
int suppress_boxes(void* const* buffers, const int64_t* sizes, void* scratch, int64_t task);

}  // namespace opsmith::detail
