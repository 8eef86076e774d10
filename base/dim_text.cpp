// The text form of `Dim`, which kernel descriptions store and the command line takes.

#include <charconv>
#include <unordered_map>

#include "opsmith/base/algebra.h"
#include "opsmith/base/text.h"

namespace opsmith {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : whole_(text), rest_(text) {}

  Dim parse() {
    Dim result = sum();
    skip_spaces();
    if (!rest_.empty()) expected("an operator");
    return result;
  }

 private:
  Dim sum() {
    Dim result = product();
    while (true) {
      if (take('+')) {
        result = result + product();
      } else if (take('-')) {
        result = result - product();
      } else {
        return result;
      }
    }
  }

  Dim product() {
    if (++depth_ > 200) expected("less nesting");
    Dim result = factor();
    while (true) {
      if (take('*')) {
        result = result * factor();
      } else if (take('/')) {
        result = result / factor();
      } else {
        --depth_;
        return result;
      }
    }
  }

  Dim factor() {
    const int sign = take('-') ? -1 : 1;
    if (take('(')) return sign * sum_before(')');
    size_t length = 0;
    while (length < rest_.size() && detail::is_identifier_character(rest_[length])) ++length;
    const std::string_view word = rest_.substr(0, length);
    int64_t value = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
    const bool is_number = error == std::errc() && end == word.data() + word.size();
    if (!is_number && !detail::is_identifier(word)) expected("a number or a name");
    rest_.remove_prefix(length);
    if (is_number) return sign * value;
    return sign * (take('(') ? remembered_call(word) : Dim(word));
  }

  /// A plan repeats the same few calls thousands of times, and simplifying one takes proofs.
  Dim remembered_call(std::string_view function) {
    thread_local std::unordered_map<std::string, Dim> known;
    size_t length = 0;
    for (int open = 1; open > 0 && length < rest_.size(); ++length) {
      open += static_cast<int>(rest_[length] == '(') - static_cast<int>(rest_[length] == ')');
    }
    const std::string text = std::string(function).append("(").append(rest_.substr(0, length));
    if (const auto found = known.find(text); found != known.end()) {
      rest_.remove_prefix(length);
      return found->second;
    }
    const Dim result = call(function);
    if (known.size() == 1024) known.clear();
    return known[text] = result;
  }

  Dim call(std::string_view function) {
    const Dim a = sum_before(',');
    const Dim b = sum_before(')');
    if (function == "div") return a / b;
    if (function == "min") return min(a, b);
    if (function == "max") return max(a, b);
    if (function == "broadcast") return detail::broadcast_dims(a, b);
    if (function == "power") return detail::next_power(a, b);
    expected("div, min, max, broadcast or power as the function");
  }

  Dim sum_before(char closing) {
    Dim result = sum();
    if (!take(closing)) expected(detail::formatted("`{}`", closing));
    return result;
  }

  void skip_spaces() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  }

  bool take(char c) {
    skip_spaces();
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    skip_spaces();
    return true;
  }

  [[noreturn]] void expected(std::string_view what) const {
    detail::fail("got the size `{}`, expected {} at column {}", whole_, what,
                 whole_.size() - rest_.size() + 1);
  }

  std::string_view whole_;
  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace

std::string to_string(const Dim& dim) {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& factors) {
    std::string number = std::to_string(coefficient);
    if (coefficient < 0) number.erase(0, 1);
    if (text.empty()) {
      text = coefficient < 0 ? "-" : "";
    } else {
      text += coefficient < 0 ? " - " : " + ";
    }
    text += number == "1" && !factors.empty() ? factors.substr(1) : number + factors;
  };
  for (const detail::Term& term : detail::terms(dim)) {
    std::string factors;
    for (const detail::AtomPtr& atom : term.factors) factors += "*" + atom->text;
    append(term.coefficient, factors);
  }
  if (text.empty() || detail::constant_term(dim) != 0) append(detail::constant_term(dim), "");
  return text;
}

Dim parse_dim(std::string_view text) { return Parser(text).parse(); }

}  // namespace opsmith
