# These headers are the public surface. Every other header is internal, and free to change.
set(public_headers
  base/array.h base/dim.h base/dtype.h base/error.h base/layout.h base/metadata.h base/shape.h
  base/target.h base/version.h
  runtime/c_api.h runtime/context.h runtime/decoder.h runtime/device_array.h
  runtime/kernel.h runtime/model.h runtime/session.h)
set(libraries opsmith_runtime)
set(packages opsmith-runtime opsmith-runtime-static)
install(TARGETS opsmith_run DESTINATION bin)

if(NOT OPSMITH_RUNTIME_ONLY)
  list(APPEND public_headers opsmith.h
    dsl/attribute.h dsl/convert.h dsl/elementwise.h dsl/expr.h dsl/interpreter.h dsl/para_check.h
    dsl/reduce.h dsl/registry.h dsl/select.h dsl/shape_util.h dsl/tensor.h dsl/tensor_desc.h dsl/views.h
    dsl/convolution.h dsl/matmul.h dsl/movement.h dsl/order.h dsl/pooling.h dsl/require.h dsl/scatter.h
    dsl/contents.h dsl/fft.h dsl/gradient.h dsl/recurrence.h dsl/storage.h dsl/support.h dsl/windows.h
    schedules/schedule.h codegen/build.h graph/builder.h graph/checker.h graph/gradients.h graph/graph.h
    compiler/check_op.h compiler/compile.h compiler/explain.h compiler/inference_session.h
    compiler/plugins.h compiler/verify.h importer/onnx.h)
  list(APPEND libraries opsmith)
  list(APPEND packages opsmith)
  install(TARGETS opsmith_cli DESTINATION bin)
  if(NOT SKBUILD)
    install(IMPORTED_RUNTIME_ARTIFACTS halide LIBRARY DESTINATION lib/opsmith)
    install(FILES ${Halide_ROOT}/../halide-${halide_version}.dist-info/licenses/LICENSE.txt
      DESTINATION share/doc/opsmith RENAME LICENSE-Halide OPTIONAL)
  endif()
endif()

foreach(header ${public_headers})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION include/opsmith/${folder})
endforeach()

install(TARGETS opsmith_runtime_static EXPORT opsmith DESTINATION lib)
if(SKBUILD)  # A wheel cannot hold links, so a linker script stands for each.
  install(TARGETS ${libraries} EXPORT opsmith LIBRARY DESTINATION lib NAMELINK_SKIP)
  foreach(library ${libraries})
    file(WRITE ${PROJECT_BINARY_DIR}/scripts/lib${library}.so "INPUT(lib${library}.so.0)\n")
    install(FILES ${PROJECT_BINARY_DIR}/scripts/lib${library}.so DESTINATION lib)
  endforeach()
else()
  install(TARGETS ${libraries} EXPORT opsmith DESTINATION lib)
endif()
install(EXPORT opsmith NAMESPACE opsmith:: FILE opsmithConfig.cmake DESTINATION lib/cmake/opsmith)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(opsmithConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/opsmithConfigVersion.cmake DESTINATION lib/cmake/opsmith)

# The .pc files are relative to their own folder, so they serve the build tree and any prefix.
foreach(package ${packages})
  configure_file(cmake/${package}.pc.in lib/pkgconfig/${package}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/lib/pkgconfig/${package}.pc DESTINATION lib/pkgconfig)
endforeach()
install(FILES LICENSE DESTINATION share/doc/opsmith)

if(PROJECT_IS_TOP_LEVEL)
  list(GET packages -1 archive_name)
  string(REPLACE -static "" archive_name ${archive_name})
  set(CPACK_PACKAGE_FILE_NAME ${archive_name}-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
