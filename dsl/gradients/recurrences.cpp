#include "opsmith/dsl/gradients/recurrences.h"

#include "opsmith/dsl/gradients/backward.h"
#include "opsmith/dsl/ir/steps.h"
#include "opsmith/dsl/recurrence.h"

namespace opsmith::detail {
namespace {

using Tensors = std::vector<Tensor>;

constexpr int64_t usual_chunk = 32;  // Its states then stay in L2, and a checkpoint costs little.

/// A scan along the first axis, with the cotangents of its results.
struct Scanning {
  ScanStep step;
  Tensors init;
  Tensors sequences;
  std::vector<bool> is_wanted;  // For each sequence.
  Tensors captured;             // What the step reads besides, and a gradient flows to.
  bool is_reversed;
  Cotangents of_last;
  Cotangents of_emitted;
};

/// Those of `init`, the sequences and `captured`.
struct ScanCotangents {
  Cotangents init;
  Cotangents sequences;
  Cotangents captured;
};

template <class List>
void append(List& list, const List& more) {
  list.insert(list.end(), more.begin(), more.end());
}

Tensors tensors_read(const std::vector<Expr>& reads) {
  Tensors tensors;
  for (const Expr& read : reads) tensors.push_back(tensor_of(read));
  return tensors;
}

Tensor with_axis_moved(const StageWriter& writer, const Tensor& x, int from, int to) {
  const auto moved = [](std::vector<Dim> dims, int source, int target) {
    const Dim own = dims[source];
    dims.erase(dims.begin() + source);
    dims.insert(dims.begin() + target, own);
    return dims;
  };
  return writer.map(Shape(moved(x.shape(), from, to)),
                    [&](const auto& i) { return element(x, moved(i, to, from)); });
}

Tensor added(const StageWriter& writer, const Tensor& a, const Tensor& b) {
  return writer.map(a.shape(), [&](const auto& i) { return element(a, i) + element(b, i); });
}

/// With every state kept. The backward scan carries the cotangents of the states, and then those of
/// `captured`.
ScanCotangents undone(const StageWriter& writer, const Scanning& forward) {
  const size_t states = forward.init.size();
  const auto keeping = [&](const Tensors& state, const Tensors& x) {
    return Scanned{forward.step(state, x).state, state};
  };
  Tensors sequences =
      scan(keeping, forward.init, forward.sequences, 0, forward.is_reversed, writer.location()).ys;
  append(sequences, forward.sequences);
  bool is_masked = false;
  for (const std::optional<Cotangent>& cotangent : forward.of_emitted) {
    if (cotangent) sequences.push_back(cotangent->tensor);
    is_masked |= cotangent && cotangent->is_masked;
  }
  Tensors totals;
  for (size_t i = 0; i < states + forward.captured.size(); ++i) {
    const Tensor& own = i < states ? forward.init[i] : forward.captured[i - states];
    const std::optional<Cotangent> given = i < states ? forward.of_last[i] : std::nullopt;
    totals.push_back(given ? given->tensor : writer.zeros(own.shape(), cotangent_dtype(own.dtype())));
    is_masked |= given && given->is_masked;
  }

  Cotangents found;  // Of the states, `captured`, and the wanted slices, in one step.
  const auto step = [&](const Tensors& total, const Tensors& slices) {
    auto next = slices.begin();
    const auto take = [&](size_t count) {
      const Tensors taken(next, next + static_cast<ptrdiff_t>(count));
      next += static_cast<ptrdiff_t>(count);
      return taken;
    };
    Tensors leaves = take(states);
    const Tensors x = take(forward.sequences.size());
    Scanned made = forward.step(leaves, x);
    append(made.state, made.ys);
    append(leaves, forward.captured);
    for (size_t i = 0; i < x.size(); ++i) {
      if (forward.is_wanted[i]) leaves.push_back(x[i]);
    }
    Cotangents seeds;
    for (size_t i = 0; i < states; ++i) seeds.emplace_back(Cotangent{total[i], is_masked});
    for (const std::optional<Cotangent>& given : forward.of_emitted) {
      seeds.push_back(given ? std::optional(Cotangent{take(1)[0], is_masked}) : std::nullopt);
    }
    found = backward(made.state, seeds, leaves, /*stops_at_inputs=*/true);
    Scanned back;
    for (size_t i = 0; i < leaves.size(); ++i) {
      const std::optional<Cotangent>& own = found[i];
      if (i < states) {
        back.state.push_back(own ? own->tensor : writer.zeros(total[i].shape(), total[i].dtype()));
      } else if (i < total.size()) {
        back.state.push_back(own ? added(writer, total[i], own->tensor) : total[i]);
      } else if (own) {
        back.ys.push_back(own->tensor);
      }
    }
    return back;
  };
  const auto run = [&] { return scan(step, totals, sequences, 0, !forward.is_reversed, writer.location()); };
  Scanned back = run();
  // A state that one step masks is masked in the step before.
  const auto is_masked_state = [](const std::optional<Cotangent>& each) { return each && each->is_masked; };
  if (std::ranges::any_of(std::span(found).first(states), is_masked_state) &&
      !std::exchange(is_masked, true)) {
    back = run();
  }

  ScanCotangents all;
  for (size_t i = 0; i < totals.size(); ++i) {
    const bool is_reached = i < states || found[i];
    (i < states ? all.init : all.captured)
        .push_back(is_reached
                       ? std::optional(Cotangent{back.state[i], is_masked || is_masked_state(found[i])})
                       : std::nullopt);
  }
  auto own = found.begin() + std::ssize(totals);
  auto stacked = back.ys.begin();
  for (const bool is_wanted : forward.is_wanted) {
    const std::optional<Cotangent> slice = is_wanted ? *own++ : std::nullopt;
    all.sequences.push_back(slice ? std::optional(Cotangent{*stacked++, slice->is_masked}) : std::nullopt);
  }
  return all;
}

/// Whether its states are many, and much larger than what it reads and writes anyway.
bool needs_checkpoints(const Scanning& forward) {
  const auto estimate = [](const Tensors& tensors, size_t first_axis) {
    constexpr double unknown_size = 64;
    double total = 0;
    for (const Tensor& tensor : tensors) {
      double count = 1;
      for (const Dim& size : std::span(tensor.shape()).subspan(first_axis)) {
        count *= static_cast<double>(size.constant().value_or(unknown_size));
      }
      total += count;
    }
    return total;
  };
  return !proves_at_most(forward.sequences[0].shape()[0], 2 * usual_chunk) &&
         estimate(forward.init, 0) > 2 * estimate(forward.sequences, 1);
}

int64_t chunk_for(const Dim& length) {
  for (int64_t chunk = usual_chunk; chunk >= usual_chunk / 4; --chunk) {
    if (proves_multiple(length, chunk)) return chunk;
  }
  return usual_chunk;
}

/// The last chunk is filled up with copies of the last step's inputs, which leave the state as it is.
ScanCotangents undone_by_chunks(const StageWriter& writer, const Scanning& forward) {
  const Dim length = forward.sequences[0].shape()[0];
  const int64_t chunk = chunk_for(length);
  const bool is_even = proves_multiple(length, chunk);
  const auto chunked = [&](const Tensor& x, bool fills_with_zeros) {
    Shape shape = x.shape();
    shape[0] = chunk;
    shape.insert(shape.begin(), ceil_div(length, chunk));
    return writer.map(shape, [&](const std::vector<Dim>& i) {
      std::vector<Dim> at(i.begin() + 1, i.end());
      const Dim time = (i[0] * chunk) + i[1];
      at[0] = is_even ? time : min(time, length - 1);
      return select(is_even || !fills_with_zeros || Expr(time) < length, element(x, at),
                    constant(0, x.dtype()));
    });
  };
  Scanning outer = forward;
  for (Tensor& sequence : outer.sequences) sequence = chunked(sequence, /*fills_with_zeros=*/false);
  for (std::optional<Cotangent>& cotangent : outer.of_emitted) {
    if (cotangent) {
      cotangent = {chunked(cotangent->tensor, /*fills_with_zeros=*/true), cotangent->is_masked || !is_even};
    }
  }
  outer.sequences.push_back(
      chunked(writer.map(new_indices({length}), constant(1, boolean)), /*fills_with_zeros=*/true));
  outer.is_wanted.push_back(false);
  const auto step = [&](const Tensors& state, const Tensors& x) {
    Scanned made = forward.step(state, {x.begin(), x.end() - 1});
    for (size_t i = 0; !is_even && i < state.size(); ++i) {
      made.state[i] = writer.map(state[i].shape(), [&](const auto& at) {
        return select(whole_read(x.back()), element(made.state[i], at), element(state[i], at));
      });
    }
    return made;
  };
  outer.step = [&](const Tensors& state, const Tensors& x) {
    return scan(step, state, x, 0, forward.is_reversed, writer.location());
  };

  ScanCotangents all = undone(writer, outer);
  all.sequences.pop_back();
  for (size_t i = 0; i < all.sequences.size(); ++i) {
    std::optional<Cotangent>& own = all.sequences[i];
    if (!own) continue;
    const Tensor chunks = own->tensor;
    own->tensor = writer.map(forward.sequences[i].shape(), [&](std::vector<Dim> at) {
      at.insert(at.begin(), at[0] / chunk);
      at[1] = at[1] % chunk;
      return element(chunks, at);
    });
  }
  return all;
}

/// A recurrence's stages, taken apart into what `scan` was given.
class OpenedRecurrence {
 public:
  OpenedRecurrence(const StageWriter& writer, const Tensor& loop) : body_(*loop->as<Recurrence>()) {
    const Tensors stages = stages_of({loop});
    const Steps steps(stages);
    const auto is_outer = [&](const Stage* open) { return steps.open_in(loop).contains(open); };
    const std::vector<Dim> time = new_indices(extents_of(body_.axes));
    add_sequence(tensor_of(body_.position), writer.map(time, time[0]), 0);
    for (const Tensor& stage : std::span(stages).first(stages.size() - 1)) {
      if (std::ranges::all_of(steps.open_in(stage), is_outer)) {
        outside_.emplace(stage_of(stage), stage);
      } else if (const std::optional<int> axis = sliced_axis(stage);
                 axis && outside_.contains(stage_of(tensor_of(stage->value())))) {
        add_sequence(stage, tensor_of(stage->value()), *axis);
      } else {
        for (const Tensor& source : tensors_read(reads_of(stage))) capture(source);
      }
    }
    for (const Tensor& result : results()) capture(result);
  }

  Scanned step(const Tensors& state, const Tensors& x) const {
    std::unordered_map<const Stage*, Tensor> given = outside_;
    for (size_t i = 0; i < state.size(); ++i) given.emplace(stage_of(tensor_of(body_.current[i])), state[i]);
    for (size_t i = 0; i < x.size(); ++i) given.emplace(stage_of(slices_[i]), x[i]);
    const Tensors made = rewrite_stages(
        results(), given, [](Stage stage, const Tensor&) { return make_tensor(std::move(stage)); });
    const auto first_emitted = made.begin() + std::ssize(state);
    return {{made.begin(), first_emitted}, {first_emitted, made.end()}};
  }

  std::vector<std::pair<Tensor, int>> sequences;  // With the axis that is sliced. The first is the position.
  Tensors captured;

 private:
  Tensors results() const {
    Tensors all = tensors_read(body_.next);
    append(all, tensors_read(body_.emitted));
    return all;
  }

  std::optional<int> sliced_axis(const Tensor& stage) const {
    if (stage->as<Map>() == nullptr || stage->value()->op != Op::read) return std::nullopt;
    std::vector<Expr> at = stage->value()->operands;
    const auto position = std::ranges::find_if(at, [&](const Expr& index) {
      return index->op == Op::read && tensor_of(index).is(tensor_of(body_.position));
    });
    if (position == at.end()) return std::nullopt;
    const int axis = static_cast<int>(position - at.begin());
    at.erase(position);
    return std::ranges::equal(at, stage->indices, {}, [](const Expr& index) { return index->size; })
               ? std::optional(axis)
               : std::nullopt;
  }

  void add_sequence(const Tensor& slice, const Tensor& whole, int axis) {
    slices_.push_back(slice);
    sequences.emplace_back(whole, axis);
  }

  void capture(const Tensor& source) {
    if (outside_.contains(stage_of(source)) &&
        std::ranges::count(captured, stage_of(source), stage_of) == 0) {
      captured.push_back(source);
    }
  }

  const Recurrence& body_;
  std::unordered_map<const Stage*, Tensor> outside_;
  Tensors slices_;
};

}  // namespace

Contributions through_recurrence(const StageWriter& writer, const Tensor& recurrence,
                                 const Contributions& results, const Activity& activity) {
  const Recurrence& body = *recurrence->as<Recurrence>();
  const OpenedRecurrence opened(writer, recurrence);
  Scanning forward{.step = [&](const Tensors& state, const Tensors& x) { return opened.step(state, x); },
                   .init = tensors_read(body.first),
                   .is_reversed = body.is_reversed,
                   .of_last = Cotangents(body.first.size()),
                   .of_emitted = Cotangents(body.emitted.size())};
  for (const auto& [whole, axis] : opened.sequences) {
    forward.sequences.push_back(with_axis_moved(writer, whole, axis, 0));
    forward.is_wanted.push_back(activity.flows(whole));
  }
  std::ranges::copy_if(opened.captured, std::back_inserter(forward.captured),
                       [&](const Tensor& each) { return activity.flows(each); });
  for (const auto& [result, cotangent] : results) {
    const auto& [value, number, axis] = *result->as<Component>();
    const bool is_state = number < body.first.size();
    std::optional<Cotangent>& own =
        is_state ? forward.of_last[number] : forward.of_emitted[number - body.first.size()];
    const Tensor more = is_state ? cotangent.tensor : with_axis_moved(writer, cotangent.tensor, axis, 0);
    own = own ? Cotangent{added(writer, own->tensor, more), true} : Cotangent{more, cotangent.is_masked};
  }

  const ScanCotangents found =
      needs_checkpoints(forward) ? undone_by_chunks(writer, forward) : undone(writer, forward);
  Contributions all;
  for (size_t i = 0; i < found.init.size(); ++i) {
    if (const std::optional<Cotangent>& own = found.init[i]) all.push_back({forward.init[i], *own});
  }
  for (size_t i = 0; i < found.captured.size(); ++i) {
    if (const std::optional<Cotangent>& own = found.captured[i]) all.push_back({forward.captured[i], *own});
  }
  for (size_t i = 0; i < found.sequences.size(); ++i) {
    const auto& [whole, axis] = opened.sequences[i];
    const std::optional<Cotangent>& own = found.sequences[i];
    if (!own) continue;
    const Tensor moved = with_axis_moved(writer, own->tensor, 0, axis);
    all.push_back(
        {whole,
         {writer.map(whole.shape(), [&](const auto& at) { return element(moved, at); }), own->is_masked}});
  }
  return all;
}

}  // namespace opsmith::detail
