#pragma once

#include <cstdio>
#include <span>
#include <string>

#include "protocol.h"

namespace bochs {

/// A Bochs with a Tiger Lake in it, which ends when this process does.
class Machine {
 public:
  explicit Machine(const std::string& rom);

  /// Ends this process if a call faults, as it would have.
  void run(std::span<const Call> calls);

 private:
  /// Lets the guest go on as far as its next request.
  Message next_request();

  int disk_ = -1;
  int debugger_ = -1;
  FILE* replies_ = nullptr;
};

}  // namespace bochs
