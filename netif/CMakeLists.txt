add_library(ipoib_netif STATIC
  bridge/dhcp_translator.cc
  bridge/group_snooper.cc
  bridge/guest_addresses.cc
  bridge/local_groups.cc
  bridge/mtu_guard.cc
  offload/coalescer.cc
  offload/planner.cc
  offload/udp_splitter.cc
  offload/virtio_header.cc
  queues/teamwork.cc
  announcer.cc
  endpoints.cc
  host_addresses.cc
  inbound.cc
  link.cc
  neighbour_table.cc
  outbound.cc
  prober.cc
  question.cc
  router.cc
  transmitter.cc)
target_link_libraries(ipoib_netif PUBLIC ipoib_cm)
ipoib_on_packet_path(ipoib_netif)

add_library(ipoib_tap STATIC
  tap/further_queue.cc
  tap/gro_settings.cc
  tap/interface_info.cc
  tap/memberships.cc
  tap/network_namespace.cc
  tap/route_socket.cc
  tap/tap_device.cc
  tap/tap_port.cc)
target_link_libraries(ipoib_tap PUBLIC ipoib_netif PRIVATE PkgConfig::libnl)

if(libdpdk_FOUND)
  add_subdirectory(dpdk)
endif()
