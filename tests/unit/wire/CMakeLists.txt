ipoib_add_tests(wire
  SOURCES addressing_test.cc base_test.cc rings_test.cc management_test.cc packets_test.cc
  LIBRARIES ipoib_datapath)
