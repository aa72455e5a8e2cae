file(GLOB engine CONFIGURE_DEPENDS *.cc bridge/*.cc neighbour/*.cc offload/*.cc queues/*.cc rx/*.cc tx/*.cc)
add_library(ipoib_netif STATIC ${engine})
target_link_libraries(ipoib_netif PUBLIC ipoib_cm)
ipoib_on_packet_path(ipoib_netif)

add_subdirectory(host/tap)
if(libdpdk_FOUND)
  add_subdirectory(host/dpdk)
endif()
