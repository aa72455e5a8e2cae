pkg_check_modules(libpcap REQUIRED IMPORTED_TARGET libpcap)

# The command line, apart so that its tests need no daemon.
add_library(ipoib_request STATIC operands.cc request.cc)
target_link_libraries(ipoib_request PUBLIC ipoib_control PRIVATE CLI11::CLI11)
target_compile_options(ipoib_request PRIVATE -O0)

# The steps of doctor that judge plain values, apart for the same reason.
add_library(ipoib_diagnosis STATIC
  doctor/counters_step.cc
  doctor/drops_step.cc
  doctor/host_links.cc
  doctor/machine_steps.cc
  doctor/master_steps.cc
  doctor/route_step.cc
  doctor/tables_step.cc
  doctor/targets.cc
  terminal.cc)
target_link_libraries(ipoib_diagnosis PUBLIC ipoib_netif ipoib_verbs nlohmann_json::nlohmann_json)
target_compile_options(ipoib_diagnosis PRIVATE -O0)

add_executable(ipoibctl
  ask.cc
  capture.cc
  children.cc
  doctor/doctor.cc
  doctor/host_reader.cc
  doctor/link_steps.cc
  doctor/shortage_step.cc
  doctor/walk.cc
  fabric.cc
  fabric_changes.cc
  flush.cc
  launch.cc
  main.cc
  metrics.cc
  monitor.cc
  namespaces.cc
  private_file.cc
  rates.cc
  screen.cc
  selftest/link_local.cc
  selftest/report.cc
  selftest/selftest.cc
  selftest/socket.cc
  selftest/test_host.cc
  selftest/traffic.cc
  targets.cc
  text.cc
  top.cc)
# `ipoibctl fabric` opens the soft fabric itself.
target_link_libraries(ipoibctl PRIVATE ipoib_capture ipoib_diagnosis ipoib_request ipoib_soft
                                       PkgConfig::libnl PkgConfig::libpcap)
# It uses header-only libraries and runs once a command, so a quick build is worth more.
target_compile_options(ipoibctl PRIVATE -O0)
install(TARGETS ipoibctl)
