# Runs a stored kernel in a process of its own: under an emulator, for another CPU.
add_executable(run_kernel support/run_kernel.cpp)
target_link_libraries(run_kernel PRIVATE opsmith::runtime)

if(OPSMITH_RUNTIME_ONLY)
  return()
endif()

add_executable(steady_run support/steady_run.cpp)
target_link_libraries(steady_run PRIVATE opsmith::runtime)

find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(opsmith_tests ${test_sources} snapshots/cases.cpp support/graphs.cpp support/kernels.cpp support/process.cpp)
compile_by_folder(opsmith_tests)
target_include_directories(opsmith_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(opsmith_tests PRIVATE -O0)
set_source_files_properties(codegen/math_test.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_compile_definitions(opsmith_tests PRIVATE
  SOURCE_DIR="${PROJECT_SOURCE_DIR}" BUILD_DIR="${PROJECT_BINARY_DIR}")
target_link_libraries(opsmith_tests PRIVATE opsmith::opsmith GTest::gmock GTest::gtest_main)
add_dependencies(opsmith_tests opsmith_cli opsmith_run run_kernel steady_run)
# A kernel that a GPU refuses would pass on the CPU.
gtest_discover_tests(opsmith_tests DISCOVERY_MODE PRE_TEST
  PROPERTIES TIMEOUT 900 FAIL_REGULAR_EXPRESSION "refuses the kernel|instead of (opencl|cuda): (there|no )|found a fault")

# Preloaded, it puts a fault into the scheduler, for `verify` and the fuzzer to find.
add_library(wrong_schedule MODULE support/wrong_schedule.cpp)
target_link_libraries(wrong_schedule PRIVATE opsmith::opsmith)

# With their folder in LD_LIBRARY_PATH, these stand in for NVIDIA's driver.
add_library(cuda MODULE cuda_emulator/arithmetic.cpp cuda_emulator/driver.cpp cuda_emulator/launch.cpp
  cuda_emulator/memory.cpp cuda_emulator/ptx.cpp)
compile_by_folder(cuda)
add_library(nvidia-ml MODULE cuda_emulator/nvml.cpp)
set_target_properties(cuda nvidia-ml PROPERTIES
  SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cuda_emulator)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_subdirectory(bochs)
endif()

add_executable(fuzz_parsers EXCLUDE_FROM_ALL parsers/fuzz_parsers.cpp)  # For the preset `libfuzzer`.
target_link_libraries(fuzz_parsers PRIVATE opsmith_command)
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
