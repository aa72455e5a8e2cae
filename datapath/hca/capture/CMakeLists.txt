add_library(ipoib_capture STATIC
  capturing_port.cc
  frame.cc
  recorder.cc
  ring.cc)
target_link_libraries(ipoib_capture PUBLIC ipoib_datapath)
