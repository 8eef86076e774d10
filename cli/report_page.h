#pragma once

#include "opsmith/cli/profile.h"
#include "opsmith/cli/roofs.h"

namespace opsmith::cli {

struct Report {
  std::filesystem::path model;
  Feeds inputs;
  double milliseconds;
  std::vector<KernelProfile> kernels;
  Roofs roofs;
};

/// One HTML page, with no script and nothing to fetch.
std::string report_page(const Report& report);

}  // namespace opsmith::cli
