#include "opsmith/schedules/analysis/winograd_cost.h"

#include <algorithm>
#include <cmath>

#include "opsmith/schedules/analysis/axes.h"

namespace opsmith::detail {

namespace {

// Costs are in multiply-adds.
constexpr double weight_fetch_cost = 12;
constexpr double transform_cost = 10;       // For each element of a tile, on its way in or out.
constexpr double most_relative_cost = 0.8;  // The estimate is rough, and a direct sum needs no guard.

constexpr double pair_cost = 1.25;  // Of a product of i16, beside one of bytes that is checked first.
constexpr double most_exact_channels =
    INT32_MAX / (4.0 * 9 * 255 * 128);  // Four times a sum has to fit an i32.

constexpr double most_weights = 5 << 20;  // They grow up to fourfold, and then come from memory.
constexpr double fewest_tiles = 4;        // For a register tile to share each weight.
constexpr double fewest_channels = 16;    // The transforms' lanes run along them.
constexpr int64_t usual_extent = 32;      // The guess for a symbolic height or width.

}  // namespace

std::optional<Sliding> winograd_windows(const Expr& image, const std::vector<Dim>& parallel_axes,
                                        const std::vector<Dim>& k_axes) {
  if (k_axes.size() < 2 || k_axes.size() > 3) return std::nullopt;
  const Sliding sliding = find_slides(image, parallel_axes, {k_axes.begin(), k_axes.end() - 1});
  const auto is_dense = [](const Slide& slide) {
    return slide.stride == 1 && slide.dilation == 1 && extent_of(slide.tap) == 3;
  };
  const bool fits =
      sliding.slides.size() + 1 == k_axes.size() && std::ranges::all_of(sliding.slides, is_dense);
  return fits ? std::optional(sliding) : std::nullopt;
}

WinogradChoice choose_winograd(const Expr& image, const std::vector<Dim>& parallel_axes,
                               const std::vector<Dim>& k_axes, const Dim& n) {
  const std::optional<Sliding> sliding = winograd_windows(image, without_units(parallel_axes), k_axes);
  if (!sliding || (image.dtype() != f32 && image.dtype() != u8)) return {};
  const bool is_of_bytes = image.dtype() == u8;
  const auto channels = static_cast<double>(extent_of(k_axes.back()).evaluate() * (is_of_bytes ? 4 : 1));
  if (is_of_bytes && (channels > most_exact_channels || sliding->slides.size() < 2)) return {};
  const auto filters = static_cast<double>(extent_of(n).evaluate());

  // Threads that have no blocks of filters to share each fetch them all.
  const double fetching = weight_fetch_cost * (filters > most_winograd_filters ? 1 : 2);

  // F(1, 3) is the direct sum.
  const auto cost = [&](int m) {
    double tiles = 1;
    double points = 1;
    for (const Slide& slide : sliding->slides) {
      tiles *= static_cast<double>(
          ceil_div(extent_of(slide.output).constant().value_or(usual_extent), m).evaluate());
      points *= m + 2;
    }
    if (m > 1 && (tiles < fewest_tiles || points * channels * filters > most_weights)) return HUGE_VAL;
    const double transforms = m > 1 ? transform_cost * tiles * (channels + filters) : 0;
    // A weight then takes two bytes and not one.
    const double weights = m > 1 && is_of_bytes ? (tiles * pair_cost) + (2 * fetching) : tiles + fetching;
    return points * ((weights * channels * filters) + transforms);
  };
  const int m = !is_of_bytes && cost(4) < cost(2) ? 4 : 2;
  const bool pays = std::min(channels, filters) >= fewest_channels && cost(m) < most_relative_cost * cost(1);
  return pays ? WinogradChoice{m, cost(m) / cost(1)} : WinogradChoice{};
}

}  // namespace opsmith::detail
