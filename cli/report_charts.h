#pragma once

// The drawings of the report page, in SVG. The page's style sheet colours them.

#include "opsmith/cli/report_page.h"

namespace opsmith::cli {

/// As text, or as an attribute's value.
std::string escaped(std::string_view text);
/// "0.0312", "3.12" or "312".
std::string three_digits(double value);
/// The id of the kernel's entry on the page.
std::string anchor_of(const KernelProfile& kernel);
/// Its class in the style sheet: whether arithmetic or memory would stop it first.
const char* bound_of(const KernelProfile& kernel, const Roofs& roofs);

std::string roofline(const Report& report);
/// The kernels in order from the top, with an arc to each from those whose results it reads.
std::string fused_graph(const Report& report);

}  // namespace opsmith::cli
