add_library(ipoib_soft STATIC
  arbiter.cc
  connected_queue_pair.cc
  datagram_queue_pair.cc
  device.cc
  faults.cc
  overflow.cc
  queue_pair.cc
  queues.cc
  soft_adapter.cc
  soft_management.cc
  subnet.cc
  subnet_administrator.cc
  switch.cc
  train.cc
  wire.cc
  shm/fabric_directory.cc
  shm/lane.cc
  shm/lane_pair.cc
  shm/shared_medium.cc
  shm/shortage.cc)
target_link_libraries(ipoib_soft PUBLIC ipoib_datapath)
ipoib_on_packet_path(ipoib_soft)
