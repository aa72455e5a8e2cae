if(NOT dpdk_driver_headers)
  if(IPOIB_DPDK)
    add_test(NAME Dpdk.IsInstalled COMMAND sh -c
             "echo 'run packaging/install-dependencies dpdk and configure again, or set IPOIB_DPDK=OFF'; exit 1")
    set_tests_properties(Dpdk.IsInstalled PROPERTIES LABELS dpdk)
  endif()
  return()
endif()

# The tests themselves have no network to fetch it over.
add_test(NAME Dpdk.FetchKernel COMMAND ${PROJECT_SOURCE_DIR}/tests/rigs/fetch-kernel)
set_tests_properties(Dpdk.FetchKernel PROPERTIES LABELS dpdk FIXTURES_SETUP kernel)

enable_language(C)
add_executable(ipoib-echo ${PROJECT_SOURCE_DIR}/tools/libipoib-dpdk/example/echo.c)
target_link_libraries(ipoib-echo PRIVATE ipoib-dpdk PkgConfig::libdpdk)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
ipoib_add_tests(dpdk
  SOURCES ${sources}
  LIBRARIES ipoib_lab ipoib-dpdk PkgConfig::libdpdk ${rte_bus_vdev}
  PROPERTIES FIXTURES_REQUIRED kernel)
target_compile_definitions(dpdk_tests PRIVATE CMAKE_PATH="${CMAKE_COMMAND}"
                           BUILD_DIRECTORY="${PROJECT_BINARY_DIR}"
                           LIBRARY_DIRECTORY="${CMAKE_INSTALL_LIBDIR}"
                           EXAMPLE_PATH="$<TARGET_FILE:ipoib-echo>"
                           GUEST_PATH="${CMAKE_CURRENT_SOURCE_DIR}/virtio-guest")
add_dependencies(dpdk_tests front-dpdk ipoib-echo)
