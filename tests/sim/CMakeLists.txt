add_library(ipoib_sim STATIC host.cc ledger.cc simulation.cc world.cc)
target_link_libraries(ipoib_sim PUBLIC ipoib_netif ipoib_test_support)
if(NOT IPOIB_SANITIZE)
  target_compile_options(ipoib_sim PRIVATE -O2)
endif()

add_executable(simulate main.cc)
target_link_libraries(simulate PRIVATE ipoib_sim CLI11::CLI11)
target_compile_definitions(simulate PRIVATE IPOIB_VERSION="${PROJECT_VERSION}")
