ipoib_add_tests(offload SOURCES offload_test.cc tunnel_offload_test.cc udp_offload_test.cc
                LIBRARIES ipoib_netif)
