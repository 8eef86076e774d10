#pragma once

namespace opsmith::cli {

/// The `opsmith` command. It returns the exit status.
int run_command_line(int argc, char** argv);

}  // namespace opsmith::cli
