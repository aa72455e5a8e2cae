# Debian's libdpdk.pc names no driver, and we call into two.
foreach(driver IN ITEMS bus_vdev net_vhost)
  find_library(rte_${driver} rte_${driver} HINTS ${libdpdk_LIBRARY_DIRS} ${libdpdk_LIBDIR} REQUIRED)
endforeach()

add_library(ipoib_mbufs STATIC client_front.cc mbufs.cc tx_offload.cc)
target_link_libraries(ipoib_mbufs PUBLIC ipoib_netif PkgConfig::libdpdk)
ipoib_on_packet_path(ipoib_mbufs)

# The packet path of the driver in tools/net_ipoib. It needs none of DPDK's driver headers.
file(GLOB pmd CONFIGURE_DEPENDS pmd/*.cc)
add_library(ipoib_pmd STATIC EXCLUDE_FROM_ALL ${pmd})
target_link_libraries(ipoib_pmd PUBLIC ipoib_mbufs)
ipoib_on_packet_path(ipoib_pmd)

# Part of ipoibd itself, since libc's functions come before those of a module.
add_library(ipoib_dpdk_hooks OBJECT memif_hang_up.cc peer_check.cc shortage.cc)
target_link_libraries(ipoib_dpdk_hooks PUBLIC ipoib_datapath)
foreach(function IN ITEMS accept connect epoll_create sendmsg)
  target_link_options(ipoib_dpdk_hooks INTERFACE LINKER:--export-dynamic-symbol=${function})
endforeach()

# ipoibd loads this for --front dpdk, and so itself needs no DPDK.
add_library(front-dpdk MODULE eal.cc ethdev.cc ethdev_front.cc interrupt_gate.cc)
target_link_libraries(front-dpdk PRIVATE ipoib_mbufs ${rte_net_vhost})
target_compile_definitions(front-dpdk PRIVATE IPOIB_VERSION="${PROJECT_VERSION}")
set_target_properties(front-dpdk PROPERTIES PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
install(TARGETS front-dpdk DESTINATION ${CMAKE_INSTALL_LIBDIR}/ipoib COMPONENT dpdk)
