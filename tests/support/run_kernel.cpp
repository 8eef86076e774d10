// run_kernel DIR NAME [SIZE=VALUE]...
// Loads DIR/NAME, reads each input's bytes from DIR/<position>.bin, and writes the outputs the same way.

#include <fstream>
#include <iostream>

#include "opsmith/runtime/kernel.h"

using namespace opsmith;

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> words(argv, argv + argc);
    const Kernel kernel = Kernel::load(words.at(1) + "/" + words.at(2));
    Sizes sizes;
    for (size_t i = 3; i < words.size(); ++i) {
      const size_t equals = words[i].find('=');
      sizes[words[i].substr(0, equals)] = std::stoll(words[i].substr(equals + 1));
    }
    const auto file_of = [&](size_t position) { return words[1] + "/" + std::to_string(position) + ".bin"; };
    std::vector<Array> arrays;
    for (const Parameter& parameter : kernel.parameters()) {
      const Array array(parameter.stored_dtype(), parameter.stored_shape().evaluate(sizes));
      std::ifstream(file_of(arrays.size()))
          .read(static_cast<char*>(array.bytes()), static_cast<std::streamsize>(array.byte_size()));
      arrays.push_back(array);
    }
    kernel(arrays, sizes);
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (!kernel.parameters()[i].is_output) continue;
      std::ofstream(file_of(i))
          .write(static_cast<const char*>(arrays[i].bytes()),
                 static_cast<std::streamsize>(arrays[i].byte_size()));
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
