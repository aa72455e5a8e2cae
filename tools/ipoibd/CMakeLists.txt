pkg_check_modules(daemon_libraries REQUIRED IMPORTED_TARGET inih libcap libsystemd)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(ipoib_daemon STATIC ${sources})
target_link_libraries(ipoib_daemon PUBLIC ipoib_capture ipoib_control ipoib_soft ipoib_verbs
                                   PRIVATE CLI11::CLI11 spdlog::spdlog nlohmann_json::nlohmann_json
                                           PkgConfig::daemon_libraries)
# They run once, so a quick build is worth more.
set_source_files_properties(arguments.cc config_file.cc options.cc settings.cc
                            PROPERTIES COMPILE_OPTIONS -O0)

add_executable(ipoibd main.cc)
target_link_libraries(ipoibd PRIVATE ipoib_daemon)
install(TARGETS ipoibd)

# Relative, so that an installation can be moved.
file(RELATIVE_PATH modules ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/ipoib)
set_property(SOURCE dpdk_module.cc PROPERTY COMPILE_DEFINITIONS IPOIB_MODULES="${modules}")
