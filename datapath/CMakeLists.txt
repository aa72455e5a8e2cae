add_library(ipoib_datapath STATIC
  base/error.cc
  base/log.cc
  base/mapping.cc
  os/poller.cc
  wire/arp.cc
  wire/checksum.cc
  wire/cm_messages.cc
  wire/segmentation.cc
  wire/dhcp.cc
  wire/icmp.cc
  wire/identifiers.cc
  wire/ip.cc
  wire/ip_address.cc
  wire/ipoib.cc
  wire/mad.cc
  wire/membership.cc
  wire/neighbour_discovery.cc
  wire/sa_messages.cc
  hca/transitions.cc
  channel.cc
  counters.cc
  datapath.cc
  packet.cc
  reaper.cc
  receive_queue.cc
  send_queue.cc)
target_link_libraries(ipoib_datapath PUBLIC fmt::fmt PkgConfig::ibverbs)
ipoib_on_packet_path(ipoib_datapath)

add_subdirectory(hca/soft)
add_subdirectory(hca/verbs)
