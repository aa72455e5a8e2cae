add_library(ipoib-dpdk SHARED api.cc)
target_link_libraries(ipoib-dpdk PRIVATE rte_net_ipoib ipoib_tap PkgConfig::libdpdk ${rte_bus_vdev})
target_include_directories(ipoib-dpdk PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(ipoib-dpdk PRIVATE LINKER:--version-script=${exports} LINKER:--as-needed)
# The driver is beside it, in any prefix.
set_target_properties(ipoib-dpdk PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 EXPORT_NAME dpdk
                      INSTALL_RPATH $ORIGIN
                      LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

install(TARGETS ipoib-dpdk EXPORT ipoib-dpdk-targets
        LIBRARY COMPONENT library NAMELINK_COMPONENT development)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT development)
install(DIRECTORY example/ DESTINATION ${CMAKE_INSTALL_DATADIR}/ipoib/example COMPONENT development)

# Both descriptions find the library from their own place, so any prefix will do.
set(pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH headers_from_pkgconfig ${pkgconfig} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(ipoib-dpdk.pc.in ipoib-dpdk.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ipoib-dpdk.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT development)

include(CMakePackageConfigHelpers)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/ipoib-dpdk)
write_basic_package_version_file(ipoib-dpdk-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT ipoib-dpdk-targets NAMESPACE ipoib:: DESTINATION ${package} COMPONENT development)
install(FILES ipoib-dpdk-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/ipoib-dpdk-config-version.cmake
        DESTINATION ${package} COMPONENT development)
