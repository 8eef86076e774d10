#include "opsmith/base/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

std::string type_code(DType dtype) {
  const char kind = dtype == bf16 || is_narrow(dtype) ? 'V'
                    : is_float(dtype)                 ? 'f'
                    : dtype == boolean                ? 'b'
                    : is_signed_integer(dtype)        ? 'i'
                                                      : 'u';
  return formatted("{}{}", kind, size_of(dtype));
}

/// The header from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t start =
      header.find_first_not_of("'\": ", std::min(header.find(key), header.size()) + key.size());
  if (start == std::string_view::npos) fail("got a .npy header with no `{}`, expected one", key);
  return header.substr(start);
}

std::vector<int64_t> parse_shape(std::string_view text) {
  text = text.substr(0, text.find(')'));
  std::vector<int64_t> shape;
  for (size_t start = 0; (start = text.find_first_not_of("(, L", start)) != std::string_view::npos;) {
    const auto [end, error] =
        std::from_chars(text.data() + start, text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) fail("got the shape `{})`, expected whole numbers", text);
    start = end - text.data();
  }
  return shape;
}

/// Where the element at a row-major position lies when the first axis changes fastest.
int64_t column_major(int64_t position, const std::vector<int64_t>& shape) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    offset = (offset * shape[axis]) + (position % shape[axis]);
  }
  return offset;
}

}  // namespace

Array parse_npy(std::string_view file) {
  if (!file.starts_with(magic) || file.size() < 12) {
    fail("got some other kind of file, expected what numpy.save writes");
  }
  const size_t length_bytes = file[magic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, file.data() + 8, length_bytes);
  const std::string_view header = file.substr(8 + length_bytes, length);
  const std::string_view data = file.substr(8 + length_bytes + header.size());

  std::string_view code = value_of(header, "descr");
  code = code.substr(0, code.find_first_of("'\""));
  const auto* const dtype = std::ranges::find(all_dtypes, code.substr(code.empty() ? 0 : 1), type_code);
  if (dtype == std::end(all_dtypes)) fail("got the dtype `{}`, expected bools, integers or floats", code);
  const std::vector<int64_t> shape = parse_shape(value_of(header, "shape"));
  const Array stored = Array::view(*dtype, shape, static_cast<const void*>(data.data()), Location::unknown());
  if (data.size() < stored.byte_size()) {
    fail("got {} bytes of elements, expected {} for {}: the file is cut short", data.size(),
         stored.byte_size(), stored);
  }
  const bool is_column_major = value_of(header, "fortran_order").starts_with("True");
  const int width = size_of(*dtype);
  Array array(*dtype, shape);
  for (int64_t i = 0; i < array.size(); ++i) {
    char* const element = static_cast<char*>(array.bytes()) + (i * width);
    std::memcpy(element, data.data() + ((is_column_major ? column_major(i, shape) : i) * width), width);
    if (code[0] == '>') std::reverse(element, element + width);
  }
  return array;
}

std::string to_npy(const Array& array) {
  std::string header = formatted("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 size_of(array.dtype()) == 1 ? '|' : '<', type_code(array.dtype()),
                                 joined(array.shape()), array.shape().size() == 1 ? "," : "");
  header.append(63 - ((header.size() + 10) % 64), ' ')
      .push_back('\n');  // The elements start on a multiple of 64.
  const char preamble[] = {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  return std::string(magic)
      .append(preamble, sizeof(preamble))
      .append(header)
      .append(static_cast<const char*>(array.bytes()), array.byte_size());
}

}  // namespace opsmith::detail
