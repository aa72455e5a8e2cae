add_executable(ipoibctl
  fabric.cc
  fabric_changes.cc
  main.cc
  text.cc)
# `ipoibctl fabric` opens the soft fabric itself.
target_link_libraries(ipoibctl PRIVATE ipoib_control ipoib_soft ipoib_verbs CLI11::CLI11
                                       nlohmann_json::nlohmann_json)
# It uses header-only libraries and runs once a command, so a quick build is worth more.
target_compile_options(ipoibctl PRIVATE -O0)
install(TARGETS ipoibctl)
