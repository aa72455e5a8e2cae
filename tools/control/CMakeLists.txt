add_library(ipoib_control STATIC
  client.cc
  keyword.cc
  listener.cc
  name_lock.cc
  protocol.cc
  server.cc)
target_link_libraries(ipoib_control PUBLIC ipoib_tap)
