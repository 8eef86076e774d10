#pragma once

#include "opsmith/base/text.h"
#include "opsmith/runtime/c_api.h"

namespace opsmith::detail {

inline thread_local std::string last_error;

/// No exception may unwind into C, or through a kernel's frames. An `Error` becomes `fault`.
template <class Body>
int status_of(const Body& body, opsmith_status fault = OPSMITH_INVALID_ARGUMENT) noexcept {
  try {
    body();
    return OPSMITH_OK;
  } catch (const Error& error) {
    last_error = error.what();
    return fault;
  } catch (const std::exception& error) {
    last_error = error.what();
    return OPSMITH_INTERNAL_ERROR;
  }
}

}  // namespace opsmith::detail
