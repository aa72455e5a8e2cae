# Gives the target ipoib::dpdk, which brings DPDK with it.
include(CMakeFindDependencyMacro)
find_dependency(PkgConfig)
pkg_check_modules(ipoib_libdpdk QUIET IMPORTED_TARGET libdpdk)
if(NOT ipoib_libdpdk_FOUND)
  set(ipoib-dpdk_FOUND FALSE)
  set(ipoib-dpdk_NOT_FOUND_MESSAGE "pkg-config does not find libdpdk; install libdpdk-dev")
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/ipoib-dpdk-targets.cmake)
set_property(TARGET ipoib::dpdk PROPERTY INTERFACE_LINK_LIBRARIES PkgConfig::ipoib_libdpdk)
