#include "opsmith/cli/report_charts.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "opsmith/base/text.h"

namespace opsmith::cli {

using namespace detail;

namespace {

/// A logarithmic axis, between two powers of ten.
struct Scale {
  double first;
  double last;
  double start;  // In pixels.
  double end;

  double operator()(double value) const {
    return start + ((end - start) * (std::log10(value) - first) / (last - first));
  }
  std::vector<double> ticks() const {
    std::vector<double> values(static_cast<size_t>(last - first) + 1);
    for (size_t i = 0; i < values.size(); ++i) values[i] = std::pow(10, first + static_cast<double>(i));
    return values;
  }
};

Scale scale_for(const std::vector<double>& values, double start, double end) {
  const auto [least, most] = std::ranges::minmax(values);
  return {std::floor(std::log10(least)), std::floor(std::log10(most)) + 1, start, end};
}

std::string text_at(double x, double y, const char* anchor, const std::string& text) {
  return formatted("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor, escaped(text));
}

std::string line(const char* style, double x1, double y1, double x2, double y2) {
  return formatted("<path class='{}' d='M{:.1f} {:.1f}L{:.1f} {:.1f}'/>\n", style, x1, y1, x2, y2);
}

std::string linked(const KernelProfile& kernel, const std::string& shapes) {
  return formatted("<a href='#{}'><title>{}: {} ms, {} GFLOP/s, {} GB/s</title>{}</a>\n", anchor_of(kernel),
                   escaped(kernel.launch.name), three_digits(kernel.share.milliseconds),
                   three_digits(kernel.gflops()), three_digits(kernel.gb_per_s()), shapes);
}

double intensity_of(const KernelProfile& kernel) { return kernel.share.operations / kernel.share.bytes; }

double most_milliseconds(const Report& report) {
  double most = 0;
  for (const KernelProfile& kernel : report.kernels) most = std::max(most, kernel.share.milliseconds);
  return most;
}

/// It ends at a whole character.
std::string shortened(const std::string& text, size_t length) {
  if (text.size() <= length) return text;
  while (length > 0 && (text[length] & 0xC0) == 0x80) --length;
  return text.substr(0, length) + "…";
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    result += std::string_view("&<>\"'").find(c) != std::string_view::npos ? formatted("&#{};", int{c})
                                                                           : std::string(1, c);
  }
  return result;
}

std::string three_digits(double value) {
  const int decimals = value > 0 ? std::clamp(2 - static_cast<int>(std::floor(std::log10(value))), 0, 5) : 0;
  return formatted("{:.{}f}", value, decimals);
}

std::string anchor_of(const KernelProfile& kernel) {
  return as_identifier(kernel.launch.name.substr(0, kernel.launch.name.find('_')));
}

const char* bound_of(const KernelProfile& kernel, const Roofs& roofs) {
  return kernel.share.operations * roofs.memory_gb_per_s > kernel.share.bytes * roofs.gflops ? "arithmetic"
                                                                                             : "memory";
}

std::string roofline(const Report& report) {
  const Roofs& roofs = report.roofs;
  std::vector<KernelProfile> kernels = slowest_first(report.kernels);
  std::erase_if(kernels, [](const KernelProfile& kernel) {
    return kernel.share.operations == 0 || kernel.share.bytes == 0;
  });
  std::vector<double> intensities = {0.1, 2 * roofs.gflops / roofs.memory_gb_per_s};
  std::vector<double> rates = {1.5 * roofs.gflops};
  for (const KernelProfile& kernel : kernels) {
    intensities.push_back(intensity_of(kernel));
    rates.push_back(kernel.gflops());
  }
  const Scale x = scale_for(intensities, 70, 930);
  const double leftmost = x.ticks().front();
  rates.push_back(leftmost * roofs.memory_gb_per_s);
  const Scale y = scale_for(rates, 370, 15);

  std::string svg = "<svg viewBox='0 0 960 420' role='img' aria-label='Roofline'>\n";
  for (const double tick : x.ticks()) {
    svg += line("grid", x(tick), y.start, x(tick), y.end) +
           text_at(x(tick), y.start + 18, "middle", formatted("{:g}", tick));
  }
  for (const double tick : y.ticks()) {
    svg += line("grid", x.start, y(tick), x.end, y(tick)) +
           text_at(x.start - 8, y(tick) + 4, "end", formatted("{:g}", tick));
  }
  svg += text_at(500, 412, "middle", "Operations per byte of arguments");
  svg += "<g transform='rotate(-90)'>" + text_at(-190, 16, "middle", "GFLOP/s") + "</g>\n";
  const double top = y(roofs.gflops);
  for (const auto& [name, rate] :
       {std::pair("Memory", roofs.memory_gb_per_s), {"Cache", roofs.cache_gb_per_s}}) {
    const double ridge = x(std::max(roofs.gflops / rate, leftmost));
    const double foot = std::max(y(leftmost * rate), top);
    svg += line("roof", x.start, foot, ridge, top) + line("roof", ridge, top, x.end, top);
    svg += formatted("<g transform='translate({:.1f} {:.1f}) rotate({:.1f})'>{}</g>\n", x.start, foot,
                     std::atan2(top - foot, ridge - x.start) * 180 / std::numbers::pi,
                     text_at(10, -6, "start", formatted("{}: {} GB/s", name, three_digits(rate))));
  }
  svg +=
      text_at(x.end - 6, top - 6, "end", formatted("Multiply-adds: {} GFLOP/s", three_digits(roofs.gflops)));
  const double most = most_milliseconds(report);
  for (const KernelProfile& kernel : kernels) {
    svg += linked(kernel, formatted("<circle class='{}' cx='{:.1f}' cy='{:.1f}' r='{:.1f}'/>",
                                    bound_of(kernel, roofs), x(intensity_of(kernel)), y(kernel.gflops()),
                                    3 + (9 * std::sqrt(kernel.share.milliseconds / most))));
  }
  return svg + "</svg>\n";
}

std::string fused_graph(const Report& report) {
  constexpr double spine = 110;
  constexpr double pitch = 22;
  const auto height_of = [](size_t row) { return pitch * (static_cast<double>(row) + 0.5); };
  const double most = most_milliseconds(report);
  std::map<std::string, size_t> rows;
  for (const KernelProfile& kernel : report.kernels) rows.emplace(kernel.launch.name, rows.size());
  std::string arcs;
  std::string entries;
  for (const KernelProfile& kernel : report.kernels) {
    const double y = height_of(rows.at(kernel.launch.name));
    for (const std::string& producer : kernel.share.producers) {
      const double from = height_of(rows.at(producer));
      const double bend = spine - std::min(135.0, 18 * std::log2(std::max(1.0, std::abs(y - from) / pitch)));
      arcs += formatted("<path class='arc' d='M{0} {1}C{2:.1f} {1} {2:.1f} {3} {0} {3}'/>\n", spine, from,
                        bend, y);
    }
    const char* const bound = bound_of(kernel, report.roofs);
    entries +=
        linked(kernel, formatted("<circle class='{}' cx='{}' cy='{}' r='5'/>", bound, spine, y) +
                           text_at(spine + 14, y + 4, "start",
                                   shortened(kernel.launch.name + ": " + joined(kernel.launch.nodes), 84)) +
                           text_at(820, y + 4, "end", three_digits(kernel.share.milliseconds) + " ms") +
                           formatted("<rect class='{}' x='830' y='{}' width='{:.1f}' height='12'/>", bound,
                                     y - 6, 125 * kernel.share.milliseconds / most));
  }
  return formatted("<svg viewBox='0 0 960 {}' role='img' aria-label='The fused graph'>\n{}{}</svg>\n",
                   height_of(rows.size()), arcs, entries);
}

}  // namespace opsmith::cli
