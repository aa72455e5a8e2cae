pkg_check_modules(daemon_libraries REQUIRED IMPORTED_TARGET libcap libseccomp libsystemd)

add_library(ipoib_options STATIC arguments.cc config_file.cc options.cc settings.cc)
target_link_libraries(ipoib_options PUBLIC ipoib_soft ipoib_tap
                                    PRIVATE CLI11::CLI11 PkgConfig::daemon_libraries)
# They run once, so a quick build is worth more.
target_compile_options(ipoib_options PRIVATE -O0)

file(GLOB sources CONFIGURE_DEPENDS *.cc sandbox/*.cc)
list(FILTER sources EXCLUDE REGEX "/(main|arguments|config_file|options|settings)\\.cc$")
add_library(ipoib_daemon STATIC ${sources})
target_link_libraries(ipoib_daemon PUBLIC ipoib_control ipoib_options ipoib_runtime
                                   PRIVATE spdlog::spdlog nlohmann_json::nlohmann_json
                                           PkgConfig::daemon_libraries)

add_executable(ipoibd main.cc)
target_link_libraries(ipoibd PRIVATE ipoib_daemon $<TARGET_NAME_IF_EXISTS:ipoib_dpdk_hooks>)
install(TARGETS ipoibd)

# Relative, so that an installation can be moved.
file(RELATIVE_PATH modules ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/ipoib)
set_property(SOURCE dpdk_module.cc PROPERTY COMPILE_DEFINITIONS IPOIB_MODULES="${modules}")
