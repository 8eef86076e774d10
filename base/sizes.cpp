#include "opsmith/base/sizes.h"

#include <algorithm>

#include "opsmith/base/algebra.h"
#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

using Relation = SizeCheck::Relation;

std::string expectation(Relation relation, const std::string& expected) {
  switch (relation) {
    case Relation::at_most: return "at most " + expected;
    case Relation::at_least: return "at least " + expected;
    case Relation::equal_or_one: return expected + " or 1";
    default: return expected;
  }
}

std::string with_value(const Dim& dim, int64_t value) {
  return dim.is_constant() ? to_string(dim) : formatted("{} = {}", dim, value);
}

/// Binds the one unknown symbol of `dim`, if it has just one and is linear in it.
bool solve(const Dim& dim, int64_t value, Sizes& sizes) {
  if (dim.is_constant()) return false;
  std::vector<std::string> unknown = dim.symbols();
  std::erase_if(unknown, [&](const std::string& name) { return sizes.contains(name); });
  if (unknown.size() != 1) return false;
  const std::string& name = unknown[0];
  if (as_atom(dim) != nullptr && as_atom(dim)->is_leaf()) return sizes.emplace(name, value).second;
  const Dim symbol(name);
  const std::optional<Dim> stride = stride_of(dim, symbol);
  if (!stride || stride->evaluate(sizes) == 0) return false;
  const int64_t rest = (dim - (*stride * symbol)).evaluate(sizes);
  sizes[name] = std::max<int64_t>((value - rest) / stride->evaluate(sizes), 0);
  return true;
}

[[noreturn]] void mismatch(const TypedArray& argument, const Sizes& sizes) {
  std::vector<std::string> known;
  for (const auto& [name, value] : sizes) known.push_back(formatted("{} = {}", name, value));
  fail("argument `{}`: got {}, expected {}{}", argument.name, *argument.array,
       to_string(argument.dtype, *argument.shape),
       known.empty() || argument.shape->is_constant() ? "" : " with " + joined(known));
}

}  // namespace

bool is_proved(const SizeCheck& check) {
  switch (check.relation) {
    case Relation::at_most: return proves_at_most(check.got, check.expected);
    case Relation::at_least: return proves_at_most(check.expected, check.got);
    case Relation::equal_or_one: return check.got == 1 || check.got == check.expected;
    default: return check.got == check.expected;
  }
}

bool is_refuted(const SizeCheck& check) {
  const auto is_below = [](const Dim& a, const Dim& b) { return proves_at_most(a + 1, b); };
  const auto differs = [&](const Dim& other) {
    return is_below(check.got, other) || is_below(other, check.got);
  };
  switch (check.relation) {
    case Relation::at_most: return is_below(check.expected, check.got);
    case Relation::at_least: return is_below(check.got, check.expected);
    case Relation::equal_or_one: return differs(check.expected) && differs(1);
    default: return differs(check.expected);
  }
}

std::string describe_failure(const SizeCheck& check) {
  return formatted("got {}, expected {}", check.got, expectation(check.relation, to_string(check.expected)));
}

bool passes(const SizeCheck& check, const Sizes& sizes) {
  return is_proved({check.got.evaluate(sizes), check.relation, check.expected.evaluate(sizes), {}});
}

void enforce(const SizeCheck& check, const Sizes& sizes) {
  if (passes(check, sizes)) return;
  const int64_t got = check.got.evaluate(sizes);
  const int64_t expected = check.expected.evaluate(sizes);
  fail("{}: got {}, expected {}", check.subject, with_value(check.got, got),
       expectation(check.relation, with_value(check.expected, expected)));
}

Sizes bind_sizes(const std::vector<TypedArray>& arguments, Sizes sizes) {
  for (const TypedArray& argument : arguments) {
    if (argument.array->dtype() != argument.dtype ||
        argument.array->shape().size() != argument.shape->size()) {
      mismatch(argument, sizes);
    }
  }
  for (bool progress = true; progress;) {
    progress = false;
    for (const TypedArray& argument : arguments) {
      for (size_t axis = 0; axis < argument.shape->size(); ++axis) {
        progress |= solve((*argument.shape)[axis], argument.array->shape()[axis], sizes);
      }
    }
  }
  for (const TypedArray& argument : arguments) {
    if (argument.shape->evaluate(sizes) != argument.array->shape()) mismatch(argument, sizes);
  }
  return sizes;
}

}  // namespace opsmith::detail
