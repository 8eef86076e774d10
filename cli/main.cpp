#include <unistd.h>

#include <algorithm>

#include "opsmith/base/text.h"
#include "opsmith/cli/command_line.h"
#include "opsmith/cli/exit_status.h"
#include "opsmith/codegen/cache/cache.h"
#include "opsmith/compiler/plugins/plugin_files.h"

namespace {

using namespace opsmith;
using namespace opsmith::detail;

constexpr const char* python_program = R"(
import importlib.util, sys
sys.path[0] = sys.argv.pop(1)
if not importlib.util.find_spec("opsmith"):
    sys.exit(f"opsmith: --ops: got a .py file, expected {sys.executable} to have the opsmith package; "
             "install it with pip, or name another Python in OPSMITH_PYTHON")
from opsmith.__main__ import run_here
run_here()
)";

bool names_python_operators(const std::vector<std::string>& words) {
  return std::ranges::adjacent_find(words, [](const std::string& before, const std::string& word) {
           return word.ends_with(".py") && (before == "--ops" || word.starts_with("--ops="));
         }) != words.end();
}

/// Operators in Python need an interpreter round them, so the Python package has a copy of the command.
[[noreturn]] void hand_over_to_python(int argc, char** argv) {
  const std::filesystem::path of_build_tree = own_prefix() / "venv/bin/python";
  std::string python = environment("OPSMITH_PYTHON");
  if (python.empty()) python = std::filesystem::exists(of_build_tree) ? of_build_tree.string() : "python3";
  const std::string packages = own_prefix() / "python";
  std::vector<const char*> arguments = {python.c_str(), "-B", "-c", python_program, packages.c_str()};
  arguments.insert(arguments.end(), argv + 1, argv + argc + 1);
  execvp(python.c_str(), const_cast<char**>(arguments.data()));
  fail("--ops: got a .py file, but cannot run `{}`: {}; expected a Python there or in OPSMITH_PYTHON", python,
       std::generic_category().message(errno));
}

}  // namespace

int main(int argc, char** argv) {
  return cli::exit_status_of("opsmith", [&] {
    if (names_python_operators({argv, argv + argc})) hand_over_to_python(argc, argv);
    return cli::run_command_line(argc, argv);
  });
}
