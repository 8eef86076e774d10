// Each instruction is a lambda on the types that it names, and `lifted` makes that a function of registers.

#include "arithmetic.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <utility>

namespace cuda_emulator {
namespace {

__extension__ using Half = _Float16;
__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

using Operations = std::map<std::string, Operation>;

template <class T>
T value_in(Word word) {
  if constexpr (std::is_same_v<T, bool>) word &= 1;
  T value;
  std::memcpy(&value, &word, sizeof(T));
  return value;
}

/// A register may be wider than the type, and then takes a signed integer's sign.
template <class T>
Word word_of(T value) {
  Word word = 0;
  if constexpr (std::is_integral_v<T>) {
    word = static_cast<Word>(value);  // NOLINT(bugprone-signed-char-misuse): it is a number.
  } else {
    std::memcpy(&word, &value, sizeof(T));
  }
  return word;
}

template <class Function, class Result, class... Types, size_t... positions>
Operation lifted(Result (Function::* /*call*/)(Types...) const, std::index_sequence<positions...> /*all*/) {
  return [](const Word* words) { return word_of(Function{}(value_in<Types>(words[positions])...)); };
}

template <class Function, class Result, class... Types>
Operation lifted(Result (Function::*call)(Types...) const) {
  return lifted(call, std::index_sequence_for<Types...>());
}

template <class Function>
Operation lifted(Function /*function*/) {
  return lifted(&Function::operator());
}

/// Calls `make` with a value of the type that PTX has that name for.
template <class Make>
Operation with_type(const std::string& name, const Make& make) {
  if (name == "f16") return make(Half{0});
  if (name == "f32") return make(float{0});
  if (name == "f64") return make(double{0});
  if (name == "s8") return make(int8_t{0});
  if (name == "s16") return make(int16_t{0});
  if (name == "s32") return make(int32_t{0});
  if (name == "s64") return make(int64_t{0});
  if (name == "u8" || name == "b8") return make(uint8_t{0});
  if (name == "u16" || name == "b16") return make(uint16_t{0});
  if (name == "u32" || name == "b32") return make(uint32_t{0});
  if (name == "u64" || name == "b64") return make(uint64_t{0});
  return nullptr;
}

Word low_bits(uint32_t count) { return count >= 64 ? ~Word{0} : (Word{1} << count) - 1; }

template <class T>
Operations comparisons() {
  return {{"mov", lifted([](T a) { return a; })},
          {"selp", lifted([](T a, T b, bool picks_a) { return picks_a ? a : b; })},
          {"setp.eq", lifted([](T a, T b) { return a == b; })},
          {"setp.ne", lifted([](T a, T b) { return a < b || a > b; })},
          {"setp.lt", lifted([](T a, T b) { return a < b; })},
          {"setp.le", lifted([](T a, T b) { return a <= b; })},
          {"setp.gt", lifted([](T a, T b) { return a > b; })},
          {"setp.ge", lifted([](T a, T b) { return a >= b; })}};
}

/// Sums and products are taken in whole words, where they wrap.
template <class T>
Operations integer_operations() {
  using Long = std::conditional_t<std::is_signed_v<T>, Wide, UnsignedWide>;
  using Unsigned = std::make_unsigned_t<T>;
  static constexpr uint32_t bits = 8 * sizeof(T);
  return {
      {"add", lifted([](Word a, Word b) { return T(a + b); })},
      {"sub", lifted([](Word a, Word b) { return T(a - b); })},
      {"neg", lifted([](Word a) { return T(-a); })},
      {"abs", lifted([](T a) { return T(std::cmp_less(a, 0) ? -Word(a) : Word(a)); })},
      {"min", lifted([](T a, T b) { return std::min(a, b); })},
      {"max", lifted([](T a, T b) { return std::max(a, b); })},
      {"mul.lo", lifted([](Word a, Word b) { return T(a * b); })},
      {"mul.hi", lifted([](T a, T b) { return T(Long(a) * b >> bits); })},
      {"mul.wide", lifted([](T a, T b) { return Word(a) * Word(b); })},
      {"mad.lo", lifted([](Word a, Word b, Word c) { return T((a * b) + c); })},
      {"mad.wide", lifted([](T a, T b, Word c) { return (Word(a) * Word(b)) + c; })},
      {"div", lifted([](T a, T b) { return b == 0 ? T(-1) : T(Long(a) / b); })},
      {"rem", lifted([](T a, T b) { return b == 0 ? a : T(Long(a) % b); })},
      {"and", lifted([](Word a, Word b) { return T(a & b); })},
      {"or", lifted([](Word a, Word b) { return T(a | b); })},
      {"xor", lifted([](Word a, Word b) { return T(a ^ b); })},
      {"not", lifted([](Word a) { return T(~a); })},
      {"shl", lifted([](Word a, uint32_t count) { return T(count >= bits ? 0 : a << count); })},
      {"shr", lifted([](T a, uint32_t count) { return T(Long(a) >> std::min(count, bits)); })},
      {"clz", lifted([](Unsigned a) { return std::countl_zero(a); })},
      {"popc", lifted([](Unsigned a) { return std::popcount(a); })},
      {"bfe", lifted([](T a, uint8_t first, uint8_t count) {
         const Word field = Word(Long(a) >> std::min<uint32_t>(first, bits)) & low_bits(count);
         const bool is_negative = std::is_signed_v<T> && field > low_bits(count) / 2;
         return T(is_negative ? field | ~low_bits(count) : field);
       })},
      {"bfi", lifted([](Word field, Word whole, uint8_t first, uint8_t count) {
         const Word mask = low_bits(first + count) & ~low_bits(first);
         return T((whole & ~mask) | ((field << first % 64) & mask));
       })},
  };
}

Word pair_of(uint32_t low, uint32_t high) { return Word{high} << 32 | low; }

/// Each nibble of `picks` picks one of eight bytes, or with its high bit, that byte's sign.
uint32_t permuted(uint32_t low, uint32_t high, uint32_t picks) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, picks >>= 4) {
    const auto byte = static_cast<uint32_t>((pair_of(low, high) >> (8 * (picks & 7))) & 0xFF);
    result |= ((picks & 8) != 0 ? (byte >> 7) * 0xFF : byte) << (8 * i);
  }
  return result;
}

const Operations& operations_of_one_type() {
  static const Operations all = {
      {"mov.pred", lifted([](bool a) { return a; })},
      {"not.pred", lifted([](bool a) { return !a; })},
      {"and.pred", lifted([](bool a, bool b) { return a && b; })},
      {"or.pred", lifted([](bool a, bool b) { return a || b; })},
      {"xor.pred", lifted([](bool a, bool b) { return a != b; })},
      {"prmt.b32", lifted([](uint32_t a, uint32_t b, uint32_t c) { return permuted(a, b, c); })},
      {"shf.l.wrap.b32",
       lifted([](uint32_t a, uint32_t b, Word c) { return pair_of(a, b) << c % 32 >> 32; })},
      {"shf.r.wrap.b32", lifted([](uint32_t a, uint32_t b, Word c) { return pair_of(a, b) >> c % 32; })},
  };
  return all;
}

/// A double holds any product of two halves, and rounding twice does no harm to the other operations.
template <class T>
Operations float_operations() {
  using Exact = std::conditional_t<std::is_same_v<T, Half>, double, T>;
  return {
      {"add", lifted([](T a, T b) { return T(a + b); })},
      {"sub", lifted([](T a, T b) { return T(a - b); })},
      {"mul", lifted([](T a, T b) { return T(a * b); })},
      {"div", lifted([](T a, T b) { return T(a / b); })},
      {"rcp", lifted([](T a) { return T(1 / a); })},
      {"neg", lifted([](T a) { return T(-a); })},
      {"fma", lifted([](T a, T b, T c) { return T(std::fma(Exact(a), Exact(b), Exact(c))); })},
      {"sqrt", lifted([](T a) { return T(std::sqrt(Exact(a))); })},
      {"abs", lifted([](T a) { return T(std::abs(Exact(a))); })},
      {"copysign", lifted([](T sign, T a) { return T(std::copysign(Exact(a), Exact(sign))); })},
      {"min", lifted([](T a, T b) { return T(std::fmin(Exact(a), Exact(b))); })},
      {"max", lifted([](T a, T b) { return T(std::fmax(Exact(a), Exact(b))); })},
      {"setp.equ", lifted([](T a, T b) { return !std::islessgreater(Exact(a), Exact(b)); })},
      {"setp.neu", lifted([](T a, T b) { return a != b; })},
      {"setp.ltu", lifted([](T a, T b) { return !(a >= b); })},
      {"setp.leu", lifted([](T a, T b) { return !(a > b); })},
      {"setp.gtu", lifted([](T a, T b) { return !(a <= b); })},
      {"setp.geu", lifted([](T a, T b) { return !(a < b); })},
      {"setp.num", lifted([](T a, T b) { return !std::isunordered(Exact(a), Exact(b)); })},
      {"setp.nan", lifted([](T a, T b) { return std::isunordered(Exact(a), Exact(b)); })},
  };
}

/// A float saturates on its way to an integer, and a NaN becomes 0.
template <class To>
To from_whole_number(double number) {
  if constexpr (std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(number)) return 0;
    if (number >= static_cast<double>(Limits::max())) return Limits::max();
    if (number <= static_cast<double>(Limits::min())) return Limits::min();
  }
  return static_cast<To>(number);
}

template <class To, class From>
Operation conversion(const std::string& name) {
  if constexpr (!std::is_integral_v<From>) {
    if (name == "cvt.rni") return lifted([](From a) { return from_whole_number<To>(std::rint(double(a))); });
    if (name == "cvt.rzi") return lifted([](From a) { return from_whole_number<To>(std::trunc(double(a))); });
    if (name == "cvt.rmi") return lifted([](From a) { return from_whole_number<To>(std::floor(double(a))); });
    if (name == "cvt.rpi") return lifted([](From a) { return from_whole_number<To>(std::ceil(double(a))); });
  }
  return name == "cvt" ? lifted([](From a) { return static_cast<To>(a); }) : nullptr;
}

template <class T>
Operation typed_operation(const std::string& name) {
  static const Operations all = [] {
    Operations found = comparisons<T>();
    if constexpr (std::is_integral_v<T>) {
      found.merge(integer_operations<T>());
    } else {
      found.merge(float_operations<T>());
    }
    return found;
  }();
  return all.contains(name) ? all.at(name) : nullptr;
}

/// All but the last `types` parts, and but `rn`, which is the only rounding that there is here.
std::string name_of(const Opcode& opcode, size_t types) {
  std::string name = opcode.name();
  for (size_t i = 1; i + types < opcode.parts.size(); ++i) {
    if (opcode.parts[i] != "rn") name += "." + opcode.parts[i];
  }
  return name;
}

}  // namespace

Operation operation_of(const Opcode& opcode) {
  const std::string whole = name_of(opcode, 0);
  if (operations_of_one_type().contains(whole)) return operations_of_one_type().at(whole);
  const Operation operation = with_type(opcode.type(), [&]<class T>(T) {
    if (opcode.name() != "cvt") return typed_operation<T>(name_of(opcode, 1));
    return with_type(opcode.parts.end()[-2],
                     [&]<class To>(To) { return conversion<To, T>(name_of(opcode, 2)); });
  });
  if (operation == nullptr) throw Fault("the instruction `" + whole + "` is not known");
  return operation;
}

}  // namespace cuda_emulator
