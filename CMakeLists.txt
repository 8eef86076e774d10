cmake_minimum_required(VERSION 3.25)
project(opsmith VERSION 0.1.0 DESCRIPTION "An operator DSL and kernel compiler" LANGUAGES C CXX)

option(OPSMITH_RUNTIME_ONLY "Build only the runtime library, which needs no Halide" OFF)
option(OPSMITH_DEVELOP "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(OPSMITH_PYTHON "Build the Python package, for an interpreter that has nanobind" OFF)

if(SKBUILD)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/install-packages libraries python COMMAND_ERROR_IS_FATAL ANY)
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE -O2)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# The interpreter is the oracle for rounding, so its multiplies and adds must not fuse.
add_compile_options(-ffp-contract=off "-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options(-Wno-restrict)  # g++ 12 reports overlaps inside std::string that cannot happen.
endif()

# The build tree is laid out like an installation, so `--ops FILE.cpp` finds the headers from either.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/opsmith)
foreach(entry base runtime dsl ops schedules codegen graph importer compiler cli opsmith.h)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${entry} ${PROJECT_BINARY_DIR}/include/opsmith/${entry} SYMBOLIC)
endforeach()

find_package(Threads REQUIRED)

file(GLOB runtime_sources CONFIGURE_DEPENDS base/*.cpp runtime/*.cpp)
add_library(opsmith_runtime SHARED ${runtime_sources})
target_include_directories(opsmith_runtime PUBLIC
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(opsmith_runtime PRIVATE Threads::Threads)
set_source_files_properties(runtime/model.cpp PROPERTIES COMPILE_DEFINITIONS OPSMITH_VERSION="${PROJECT_VERSION}")
set_source_files_properties(runtime/routines.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)  # It needs no library.
# The pool's threads run this library's code until the process ends.
target_link_options(opsmith_runtime PRIVATE LINKER:-z,nodelete LINKER:--build-id)
set_target_properties(opsmith_runtime PROPERTIES EXPORT_NAME runtime SOVERSION 0)
add_library(opsmith::runtime ALIAS opsmith_runtime)

if(NOT OPSMITH_RUNTIME_ONLY)
  include(cmake/halide.cmake)

  file(GLOB compiler_sources CONFIGURE_DEPENDS
    dsl/*.cpp ops/*.cpp ops/onnx/*.cpp schedules/*.cpp codegen/*.cpp graph/*.cpp importer/*.cpp compiler/*.cpp)
  add_library(opsmith SHARED ${compiler_sources})
  target_compile_features(opsmith PUBLIC cxx_std_20)
  target_link_libraries(opsmith PUBLIC opsmith_runtime PRIVATE halide ${CMAKE_DL_LIBS})
  # Operators only write formulas down, so their speed matters less than their size and the time to build them.
  file(GLOB operator_sources ops/*.cpp ops/onnx/*.cpp)
  set_source_files_properties(${operator_sources} PROPERTIES COMPILE_OPTIONS -O1)
  target_link_options(opsmith PRIVATE LINKER:--build-id)  # The kernel cache tells compilers apart by it.
  set_target_properties(opsmith PROPERTIES SOVERSION 0 INSTALL_RPATH "$ORIGIN;$ORIGIN/opsmith")
  add_library(opsmith::opsmith ALIAS opsmith)

  file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
  add_executable(opsmith_cli ${cli_sources})
  find_library(minizip_library NAMES libminizip.a minizip REQUIRED)
  find_package(ZLIB REQUIRED)
  target_link_libraries(opsmith_cli PRIVATE opsmith ${minizip_library} ZLIB::ZLIB)
  set_target_properties(opsmith_cli PROPERTIES OUTPUT_NAME opsmith INSTALL_RPATH "$ORIGIN/../lib")
endif()

include(cmake/install.cmake)

if(OPSMITH_PYTHON OR SKBUILD)
  add_subdirectory(python)
endif()

if(OPSMITH_DEVELOP)
  enable_testing()
  add_subdirectory(tests)
  if(NOT OPSMITH_RUNTIME_ONLY)
    add_subdirectory(examples)
    add_subdirectory(bench)
  endif()
endif()
