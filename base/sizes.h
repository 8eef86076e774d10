#pragma once

// What happens to symbolic sizes at run time: they are read off the arguments, and then checked.

#include "opsmith/base/array.h"

namespace opsmith::detail {

/// A size that is no parameter: the executor binds it to the number of threads.
inline constexpr std::string_view thread_count_symbol = "__threads";

/// Another: a session binds it to the number of its model's earlier runs.
inline constexpr std::string_view run_number_symbol = "__run";
/// And another, which a session draws for each run.
inline constexpr std::string_view random_seed_symbol = "__seed";

/// A condition on sizes that could not be proved at compile time.
struct SizeCheck {
  enum class Relation : uint8_t { equal, at_most, at_least, equal_or_one };

  Dim got;
  Relation relation;
  Dim expected;
  std::string subject;  // "file:line: call: argument, axis"
};

bool is_proved(const SizeCheck& check);
/// Whether the check fails for every size.
bool is_refuted(const SizeCheck& check);
/// "got 3, expected at most 2", for the sizes as they are written.
std::string describe_failure(const SizeCheck& check);
void enforce(const SizeCheck& check, const Sizes& sizes);
bool passes(const SizeCheck& check, const Sizes& sizes);

/// An array, and the type that it has to have.
struct TypedArray {
  std::string_view name;
  DType dtype;
  const Shape* shape;
  const Array* array;
};

/// Adds to `sizes` every symbol that the arrays' shapes determine, and checks the arrays against them.
Sizes bind_sizes(const std::vector<TypedArray>& arguments, Sizes sizes);

}  // namespace opsmith::detail
