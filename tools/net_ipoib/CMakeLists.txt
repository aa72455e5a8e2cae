file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(rte_net_ipoib SHARED ${sources})
target_link_libraries(rte_net_ipoib PRIVATE ipoib_pmd ipoib_daemon ${rte_bus_vdev})
target_include_directories(rte_net_ipoib SYSTEM PRIVATE ${dpdk_driver_headers})
target_compile_definitions(rte_net_ipoib PRIVATE ALLOW_INTERNAL_API)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# DPDK keeps pointers into it for good, so it is never unloaded.
target_link_options(rte_net_ipoib PRIVATE LINKER:--version-script=${exports} LINKER:--as-needed
                                          LINKER:-z,nodelete LINKER:--no-undefined)

# The EAL loads all that is in LIBDIR/dpdk/pmds-ABI, where ABI is that of its own libraries.
file(REAL_PATH ${rte_bus_vdev} bus_library)
string(REGEX MATCH "([0-9]+)\\.[0-9]+$" abi ${bus_library})
set_target_properties(rte_net_ipoib PROPERTIES SOVERSION ${CMAKE_MATCH_1} LINK_DEPENDS ${exports}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
file(CREATE_LINK ../../librte_net_ipoib.so.${CMAKE_MATCH_1}
     ${CMAKE_CURRENT_BINARY_DIR}/librte_net_ipoib.so SYMBOLIC)

install(TARGETS rte_net_ipoib EXPORT ipoib-dpdk-targets LIBRARY COMPONENT driver)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/librte_net_ipoib.so
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/dpdk/pmds-${abi} COMPONENT driver)
