add_library(engine_cases OBJECT
  connections_test.cc
  host_test.cc
  limits_test.cc
  send_queue_test.cc
  subnet_test.cc)
target_link_libraries(engine_cases PUBLIC ipoib_sim GTest::gtest)
ipoib_add_tests(engine LIBRARIES engine_cases)

# It replaces operator new, which the sanitizers do too.
if(NOT IPOIB_SANITIZE)
  ipoib_add_tests(allocation SOURCES allocation_test.cc LIBRARIES ipoib_sim)
endif()
