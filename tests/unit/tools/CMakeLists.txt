ipoib_add_tests(tools SOURCES memberships_test.cc netlink_test.cc LIBRARIES ipoib_tap)
target_sources(tools_tests PRIVATE capture_test.cc control_server_test.cc memory_reserve_test.cc
                                   helper_tables_test.cc request_test.cc)
target_link_libraries(tools_tests PRIVATE ipoib_capture ipoib_daemon ipoib_request ipoib_test_support)
