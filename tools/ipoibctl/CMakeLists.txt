pkg_check_modules(libpcap REQUIRED IMPORTED_TARGET libpcap)

add_executable(ipoibctl
  ask.cc
  capture.cc
  doctor/counters_step.cc
  doctor/doctor.cc
  doctor/drops_step.cc
  doctor/host_links.cc
  doctor/host_reader.cc
  doctor/link_steps.cc
  doctor/machine_steps.cc
  doctor/master_steps.cc
  doctor/route_step.cc
  doctor/shortage_step.cc
  doctor/tables_step.cc
  doctor/targets.cc
  doctor/walk.cc
  fabric.cc
  fabric_changes.cc
  launch.cc
  main.cc
  metrics.cc
  monitor.cc
  private_file.cc
  rates.cc
  request.cc
  screen.cc
  selftest/link_local.cc
  selftest/report.cc
  selftest/selftest.cc
  selftest/socket.cc
  selftest/test_host.cc
  selftest/traffic.cc
  terminal.cc
  text.cc
  top.cc)
# `ipoibctl fabric` opens the soft fabric itself.
target_link_libraries(ipoibctl PRIVATE ipoib_capture ipoib_control ipoib_soft ipoib_verbs
                                       CLI11::CLI11 nlohmann_json::nlohmann_json
                                       PkgConfig::libnl PkgConfig::libpcap)
# It uses header-only libraries and runs once a command, so a quick build is worth more.
target_compile_options(ipoibctl PRIVATE -O0)
install(TARGETS ipoibctl)
