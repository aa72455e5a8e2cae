ipoib_add_tests(bridge SOURCES bridge_test.cc LIBRARIES ipoib_netif)
