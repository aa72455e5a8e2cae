find_package(Threads REQUIRED)

add_library(ipoib_datapath STATIC
  base/error.cc
  base/log.cc
  base/mapping.cc
  os/poller.cc
  os/thread_worker.cc
  os/unix_message.cc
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
  dimensions.cc
  guest_channels.cc
  host_memory.cc
  packet.cc
  pinned_memory.cc
  rc_channel.cc
  reaper.cc
  receive_queue.cc
  send_queue.cc
  ud_channel.cc)
target_link_libraries(ipoib_datapath PUBLIC fmt::fmt PkgConfig::ibverbs Threads::Threads)
ipoib_on_packet_path(ipoib_datapath)

add_subdirectory(hca/capture)
add_subdirectory(hca/soft)
add_subdirectory(hca/verbs)
