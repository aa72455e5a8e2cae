add_library(ipoib_runtime STATIC driver.cc open_port.cc runner.cc shared_loop.cc loops.cc)
target_link_libraries(ipoib_runtime PUBLIC ipoib_netif ipoib_capture ipoib_soft ipoib_verbs)
