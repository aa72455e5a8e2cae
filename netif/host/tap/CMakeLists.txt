file(GLOB sources CONFIGURE_DEPENDS *.cc helper/*.cc)
add_library(ipoib_tap STATIC ${sources})
target_link_libraries(ipoib_tap PUBLIC ipoib_netif PkgConfig::libnl)
