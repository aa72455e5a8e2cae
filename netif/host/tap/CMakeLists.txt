file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(ipoib_tap STATIC ${sources})
target_link_libraries(ipoib_tap PUBLIC ipoib_netif PRIVATE PkgConfig::libnl)
