#include "opsmith/schedules/tiles/cluster.h"

#include <algorithm>
#include <ranges>

#include "opsmith/schedules/analysis/estimates.h"

namespace opsmith::detail {
namespace {

/// The spans that several reads ask of one axis. Nothing, if they lie differently.
std::optional<Span> hull(const Span& a, const Span& b) {
  if (a.is_whole() || b.is_whole()) return Span();
  return a.width == b.width && a.first == b.first && a.cut == b.cut ? std::optional(a) : std::nullopt;
}

/// What a read's span asks of each of the axes that the producer stores that dimension by.
std::vector<Span> spans_of_digits(const Span& span, const Store::Index& index, const std::vector<Dim>& axes) {
  if (index.has_digits && index.axes.size() == 1) return {span};
  std::vector<Span> spans(index.axes.size());
  if (!index.has_digits || span.width != 1) return spans;
  std::vector<Dim> extents(spans.size());
  for (size_t i = 0; i < spans.size(); ++i) extents[i] = extent_of(axes[index.axes[i]]);
  const std::vector<Dim> digits = unflatten(span.first, extents);
  for (size_t i = 0; i < spans.size(); ++i) spans[i] = {1, digits[i], 1, -1, span.follows_band};
  return spans;
}

/// The part of a tensor that a box stores. Nothing, if that is no box itself.
std::optional<Region> region_of(const Store& store, const Box& box) {
  Region region;
  for (const auto& [axes, has_digits] : store.indices) {
    const auto count = [&](double width) {
      return static_cast<size_t>(
          std::ranges::count(axes, width, [&](size_t axis) { return box[axis].second.width; }));
    };
    if (count(HUGE_VAL) == axes.size()) {
      region.emplace_back();
    } else if (has_digits && axes.size() == 1) {
      region.push_back(box[axes[0]].second);
    } else if (has_digits && count(1) == axes.size()) {
      Span& span = region.emplace_back(Span{1, 0, 1});
      for (const size_t axis : axes) {
        span.first = (span.first * extent_of(box[axis].first)) + box[axis].second.first;
      }
    } else {
      return std::nullopt;
    }
  }
  return region;
}

}  // namespace

Cluster::Cluster(const Dataflow& flow, size_t root, std::vector<Cut> cuts, bool has_places)
    : flow_(&flow), cuts_(std::move(cuts)), has_places_(has_places) {
  Part part{root};
  for (const Dim& axis : flow.draft(root).parallel_axes) part.box.emplace_back(axis, Span());
  for (int i = 0; i < std::ssize(cuts_); ++i) {
    const auto& [axis, size, block] = cuts_[i];
    part.box[axis].second = {static_cast<double>(size), block.first, block.count, i,
                             i + 1 == std::ssize(cuts_)};
  }
  add(std::move(part));
}

bool Cluster::is_local(const Tensor& tensor) const {
  return std::ranges::any_of(parts_, [&](const Part& part) {
    return std::ranges::any_of(part.locals, [&](const auto& local) { return local.first.is(tensor); });
  });
}

void Cluster::add(Part part) {
  for (const Expr& read : flow_->work(part.draft).reads) {
    Region& region = part.reads.emplace_back();
    for (size_t i = 0; i < read->operands.size(); ++i) {
      region.push_back(span_along(read->operands[i], tensor_of(read).shape()[i], part.box));
    }
  }
  parts_.push_back(std::move(part));
}

/// A span that would hang over the end is moved inwards, so that every block has the same count.
Span Cluster::span_along(const Expr& index, const Dim& extent, const Box& box) const {
  if (index->op != Op::size) return {};
  const Dim& position = index->size;
  if (const Span* own = is_index(position) ? span_of(box, *as_atom(position)) : nullptr;
      own != nullptr && extent_of(position) == extent) {
    return *own;
  }
  const double width = spread_of(position, box) + 1;
  if (width >= (extent.is_constant() ? estimate(extent) : HUGE_VAL)) return {};
  Span span{width};
  span.follows_band = std::ranges::any_of(
      box, [&](const auto& entry) { return entry.second.follows_band && depends_on(position, entry.first); });
  if (has_places_) {
    span.count = width == 1 ? 1 : min(static_cast<int64_t>(width), extent);
    span.first = least_of(position, box);
    if (width > 1) span.first = max(min(span.first, extent - span.count), 0);
  }
  return span;
}

std::optional<Box> Cluster::box_for(size_t producer) const {
  const std::vector<Dim>& axes = flow_->draft(producer).parallel_axes;
  std::vector<std::optional<Span>> needed(axes.size());
  for (const Store& store : flow_->work(producer).stores) {
    for (const Part& part : parts_) {
      const std::vector<Expr>& reads = flow_->work(part.draft).reads;
      for (size_t r = 0; r < reads.size(); ++r) {
        if (!tensor_of(reads[r]).is(store.tensor)) continue;
        if (reads[r]->may_be_empty) return std::nullopt;
        for (size_t dimension = 0; dimension < store.indices.size(); ++dimension) {
          const Store::Index& index = store.indices[dimension];
          const std::vector<Span> spans = spans_of_digits(part.reads[r][dimension], index, axes);
          for (size_t i = 0; i < spans.size(); ++i) {
            std::optional<Span>& span = needed[index.axes[i]];
            span = span ? hull(*span, spans[i]) : spans[i];
            if (!span) return std::nullopt;
          }
        }
      }
    }
  }
  Box box;
  for (size_t i = 0; i < axes.size(); ++i) box.emplace_back(axes[i], needed[i].value_or(Span()));
  return box;
}

bool Cluster::takes_each_point_once(const Box& box) const {
  std::multiset<int> used;
  for (const auto& [axis, span] : box) {
    if (!span.is_whole()) used.insert(span.cut);
  }
  return std::ranges::equal(used, std::views::iota(0, static_cast<int>(cuts_.size())));
}

bool Cluster::try_to_add(size_t producer) {
  const Work& work = flow_->work(producer);
  const auto may_join = [&](const Part& part) { return flow_->may_join(producer, part.draft); };
  std::optional<Box> box =
      work.may_be_part && std::ranges::all_of(parts_, may_join) ? box_for(producer) : std::nullopt;
  if (!box) return false;
  Part part{producer, *std::move(box)};
  for (const Store& store : work.stores) {
    std::optional<Region> region = region_of(store, part.box);
    const std::span<const size_t> readers = flow_->readers_of(store.tensor);
    const auto outside = std::ranges::find_if(
        readers, [&](size_t reader) { return std::ranges::count(parts_, reader, &Part::draft) == 0; });
    if (!region || flow_->writer_of(store.tensor) != producer) return false;
    if (outside == readers.end()) {
      part.locals.emplace_back(store.tensor, *std::move(region));
    } else if (*outside < parts_[0].draft || !takes_each_point_once(part.box)) {
      return false;  // The cluster runs in the root's place, and no two tasks may write one element.
    }
  }
  add(std::move(part));
  return true;
}

}  // namespace opsmith::detail
