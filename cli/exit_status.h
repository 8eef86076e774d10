#pragma once

#include <filesystem>
#include <iostream>

#include "opsmith/base/error.h"

namespace opsmith::cli {

inline constexpr int bad_input = 1;
inline constexpr int bad_usage = 2;
inline constexpr int our_bug = 70;

/// What `body` returns, or the status for what it throws, which goes to stderr.
template <class Body>
int exit_status_of(const char* program, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    if (!error.location().known()) std::cerr << program << ": ";
    std::cerr << error.what() << "\n";
    return bad_input;
  } catch (const std::filesystem::filesystem_error& error) {
    std::cerr << program << ": " << error.what() << "\n";
    return bad_input;
  } catch (const std::exception& error) {
    std::cerr << program << ": " << error.what() << "\n";
    return our_bug;
  }
}

}  // namespace opsmith::cli
