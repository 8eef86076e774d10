#pragma once

/// CMake and pip read the version from this line.
#define OPSMITH_VERSION "0.1.0"
