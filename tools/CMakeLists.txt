add_library(ipoib_control STATIC
  control/client.cc
  control/protocol.cc
  control/server.cc)
target_link_libraries(ipoib_control PUBLIC ipoib_tap)

add_executable(ipoibd
  ipoibd/background.cc
  ipoibd/daemon.cc
  ipoibd/logging.cc
  ipoibd/main.cc
  ipoibd/open_adapter.cc
  ipoibd/options.cc
  ipoibd/reports.cc)
target_link_libraries(ipoibd PRIVATE ipoib_control ipoib_soft ipoib_verbs CLI11::CLI11
                                     spdlog::spdlog nlohmann_json::nlohmann_json)

add_executable(ipoibctl
  ipoibctl/fabric.cc
  ipoibctl/fabric_changes.cc
  ipoibctl/main.cc
  ipoibctl/text.cc)
target_link_libraries(ipoibctl PRIVATE ipoib_control ipoib_verbs CLI11::CLI11
                                       nlohmann_json::nlohmann_json)

# These use header-only libraries and run once a command, so a quick build is worth more.
set_source_files_properties(ipoibd/options.cc ipoibctl/fabric.cc ipoibctl/main.cc ipoibctl/text.cc
                            PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(ipoibd/options.cc ipoibctl/main.cc
                            PROPERTIES COMPILE_DEFINITIONS IPOIB_VERSION="${PROJECT_VERSION}")

# `ipoibctl fabric` opens the soft fabric itself.
target_link_libraries(ipoibctl PRIVATE ipoib_soft)

install(TARGETS ipoibd ipoibctl)
