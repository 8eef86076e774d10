cmake_minimum_required(VERSION 3.25)
file(STRINGS base/version.h version REGEX "define OPSMITH_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(opsmith VERSION ${version} DESCRIPTION "An operator DSL and kernel compiler" LANGUAGES C CXX)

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
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)  # It takes the files of a unit for headers.
endif()

# The build tree is laid out like an installation, so `--ops FILE.cpp` finds the headers from either.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/opsmith)
foreach(entry base runtime dsl ops schedules codegen graph importer compiler cli opsmith.h)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${entry} ${PROJECT_BINARY_DIR}/include/opsmith/${entry} SYMBOLIC)
endforeach()

include(cmake/dependencies.cmake)
include(cmake/unity.cmake)
find_package(Threads REQUIRED)

file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS base/*.cpp runtime/*.cpp)
add_library(runtime_objects OBJECT ${runtime_sources})
compile_by_folder(runtime_objects)
set_target_properties(runtime_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(runtime_objects PRIVATE ${PROJECT_BINARY_DIR}/include)
target_compile_options(runtime_objects PRIVATE -ffunction-sections -fdata-sections)  # A static link drops the rest.
set_source_files_properties(runtime/plan/routines.cpp runtime/plan/suppression.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)  # It needs no library.

add_library(opsmith_runtime SHARED $<TARGET_OBJECTS:runtime_objects>)
add_library(opsmith_runtime_static STATIC $<TARGET_OBJECTS:runtime_objects>)
foreach(name runtime runtime_static)
  target_include_directories(opsmith_${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include> $<INSTALL_INTERFACE:include>)
  set_target_properties(opsmith_${name} PROPERTIES EXPORT_NAME ${name} OUTPUT_NAME opsmith_runtime)
  add_library(opsmith::${name} ALIAS opsmith_${name})
endforeach()
set_target_properties(opsmith_runtime PROPERTIES SOVERSION 0)
target_link_libraries(opsmith_runtime PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(opsmith_runtime_static INTERFACE stdc++ m pthread dl)  # A project in C alone would lack them.
# The pool's threads run this library's code until the process ends.
target_link_options(opsmith_runtime PRIVATE LINKER:-z,nodelete LINKER:--build-id)

add_library(run_objects OBJECT cli/run/main.cpp cli/run/output_files.cpp)
target_include_directories(run_objects PRIVATE ${PROJECT_BINARY_DIR}/include)
add_executable(opsmith_run $<TARGET_OBJECTS:run_objects>)
target_link_libraries(opsmith_run PRIVATE opsmith::runtime_static)
target_link_options(opsmith_run PRIVATE LINKER:--gc-sections)
set_target_properties(opsmith_run PROPERTIES OUTPUT_NAME opsmith-run)

if(NOT OPSMITH_RUNTIME_ONLY)
  include(cmake/halide.cmake)
  # These save a fifth of the time to build the compiler, whose own hot loops are in base/ and in LLVM.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    set(less_inlining -fno-inline-functions -fno-inline-functions-called-once)
  endif()

  # Operators only write formulas down, so their speed matters less than their size and the time to build them.
  file(GLOB_RECURSE operator_sources CONFIGURE_DEPENDS ops/*.cpp)
  add_library(operator_objects OBJECT ${operator_sources})
  compile_by_folder(operator_objects)
  set_target_properties(operator_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(operator_objects PRIVATE ${PROJECT_BINARY_DIR}/include)
  target_compile_options(operator_objects PRIVATE -O1)

  file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS
    dsl/*.cpp schedules/*.cpp codegen/*.cpp graph/*.cpp importer/*.cpp compiler/*.cpp)
  add_library(opsmith SHARED ${compiler_sources})
  compile_by_folder(opsmith)
  target_compile_options(opsmith PRIVATE ${less_inlining})
  target_sources(opsmith PRIVATE $<TARGET_OBJECTS:operator_objects>)
  target_compile_features(opsmith PUBLIC cxx_std_20)
  target_link_libraries(opsmith PUBLIC opsmith_runtime PRIVATE halide ${CMAKE_DL_LIBS})
  target_link_options(opsmith PRIVATE LINKER:--build-id)  # The kernel cache tells compilers apart by it.
  # An installation has its own copy of Halide. A wheel has Halide's wheel beside it.
  set_target_properties(opsmith PROPERTIES SOVERSION 0
    INSTALL_RPATH "$ORIGIN;$ORIGIN/$<IF:$<BOOL:${SKBUILD}>,../../halide/lib64,opsmith>")
  add_library(opsmith::opsmith ALIAS opsmith)

  # The Python package links the command too.
  file(GLOB command_sources CONFIGURE_DEPENDS cli/*.cpp cli/run/output_files.cpp)
  list(FILTER command_sources EXCLUDE REGEX "/main.cpp$")
  add_library(opsmith_command STATIC ${command_sources})
  compile_by_folder(opsmith_command)
  target_compile_options(opsmith_command PRIVATE ${less_inlining})
  set_source_files_properties(cli/roofs.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
  find_library(minizip_library NAMES libminizip.a minizip REQUIRED)
  find_package(ZLIB REQUIRED)
  target_link_libraries(opsmith_command PUBLIC opsmith PRIVATE ${minizip_library} ZLIB::ZLIB)
  set_target_properties(opsmith_command PROPERTIES POSITION_INDEPENDENT_CODE ON)
  add_executable(opsmith_cli cli/main.cpp)
  target_link_libraries(opsmith_cli PRIVATE opsmith_command)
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
