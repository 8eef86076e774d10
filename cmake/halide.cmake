# Defines the target `halide`: from `Halide_ROOT` if that is set, else from its makers' wheel,
# which is unpacked into the build tree. Distributions ship versions that are too old.
set(halide_version 21.0.0)

if(NOT Halide_ROOT AND DEFINED ENV{Halide_ROOT})
  set(Halide_ROOT $ENV{Halide_ROOT})
endif()

if(NOT Halide_ROOT AND SKBUILD)  # pip has installed the wheel, as a requirement of the build.
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('halide').submodule_search_locations[0])"
    OUTPUT_VARIABLE Halide_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()

if(NOT Halide_ROOT)
  set(wheel_dir ${PROJECT_BINARY_DIR}/halide-${halide_version})
  set(Halide_ROOT ${wheel_dir}/halide)
  if(NOT EXISTS ${wheel_dir})
    find_package(Python3 REQUIRED COMPONENTS Interpreter)
    message(STATUS "Installing the Halide ${halide_version} wheel into ${wheel_dir}")
    # Renamed when whole, so that an interrupted download is started again.
    file(REMOVE_RECURSE ${wheel_dir}.partial)
    execute_process(
      COMMAND ${CMAKE_COMMAND} -E env PIP_ROOT_USER_ACTION=ignore
              ${Python3_EXECUTABLE} -m pip install --quiet --disable-pip-version-check --no-deps
              --only-binary :all: --target ${wheel_dir}.partial halide==${halide_version}
      RESULT_VARIABLE status)
    if(NOT status EQUAL 0)
      message(FATAL_ERROR "pip could not install halide==${halide_version}. "
                          "To use a copy that you already have, set Halide_ROOT to its folder.")
    endif()
    file(RENAME ${wheel_dir}.partial ${wheel_dir})
  endif()
endif()

find_library(halide_library Halide PATHS ${Halide_ROOT} PATH_SUFFIXES lib64 lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
cmake_path(GET halide_library PARENT_PATH halide_library_dir)
add_library(halide SHARED IMPORTED)
set_target_properties(halide PROPERTIES
  IMPORTED_LOCATION ${halide_library} INTERFACE_INCLUDE_DIRECTORIES ${Halide_ROOT}/include)
