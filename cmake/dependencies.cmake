# Finds the headers that the build needs, or else names the command that installs those that are missing.
set(needed_headers fmt/core.h=libfmt-dev nlohmann/json.hpp=nlohmann-json3-dev xxhash.h=libxxhash-dev CL/cl.h=opencl-c-headers)
if(NOT OPSMITH_RUNTIME_ONLY)
  list(APPEND needed_headers CLI/CLI.hpp=libcli11-dev protozero/pbf_reader.hpp=libprotozero-dev
    minizip/unzip.h=libminizip-dev zlib.h=zlib1g-dev)
  if(OPSMITH_DEVELOP)
    list(APPEND needed_headers gtest/gtest.h=libgtest-dev gmock/gmock.h=libgmock-dev)
  endif()
endif()

set(missing_headers)
set(missing_packages)
foreach(entry ${needed_headers})
  string(REGEX MATCH "(.*)=(.*)" entry ${entry})
  unset(header_folder)
  find_path(header_folder ${CMAKE_MATCH_1} NO_CACHE)
  if(header_folder)
    include_directories(SYSTEM ${header_folder})
  else()
    string(APPEND missing_headers " ${CMAKE_MATCH_1}")
    string(APPEND missing_packages " ${CMAKE_MATCH_2}")
  endif()
endforeach()

if(missing_headers)
  message(FATAL_ERROR "These headers are missing:${missing_headers}. On Debian or Ubuntu, this installs them:\n"
                      "  sudo apt-get install${missing_packages}\n"
                      "If you have them elsewhere, add that prefix to CMAKE_PREFIX_PATH.")
endif()
