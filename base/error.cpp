#include "opsmith/base/error.h"

#include "opsmith/base/text.h"

namespace opsmith {

std::string to_string(Location location) {
  return location.known() ? detail::formatted("{}:{}", location.file, location.line) : "an unknown line";
}

Error::Error(Location location, const std::string& message)
    : std::runtime_error(detail::located(location, message)),
      location_(location),
      message_start_(detail::located(location, "").size()) {}

InternalError::InternalError(const std::string& message, Location where)
    : std::logic_error(detail::formatted("a bug in opsmith, at {}: {}", where, message)) {}

}  // namespace opsmith
