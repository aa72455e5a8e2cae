add_library(ipoib_cm STATIC
  address_vectors.cc
  cm_transport.cc
  connection_table.cc
  control_plane.cc
  group_table.cc
  handshake.cc
  path_table.cc
  sa_client.cc)
target_link_libraries(ipoib_cm PUBLIC ipoib_datapath)
