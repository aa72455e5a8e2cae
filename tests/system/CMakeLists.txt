# Real daemons in real network namespaces, for any test program that links it.
add_library(ipoib_lab STATIC
  lab/lab.cc
  lab/process.cc
  lab/sandbox.cc
  lab/service_stand_in.cc
  lab/sockets.cc
  lab/stranger.cc)
target_link_libraries(ipoib_lab PUBLIC ipoib_tap ipoib_soft nlohmann_json::nlohmann_json)
target_compile_definitions(ipoib_lab PRIVATE IPOIBD_PATH="$<TARGET_FILE:ipoibd>"
                                             IPOIBCTL_PATH="$<TARGET_FILE:ipoibctl>")
add_dependencies(ipoib_lab ipoibd ipoibctl)

ipoib_add_tests(system
  SOURCES commands_test.cc fabric_test.cc interface_test.cc robustness_test.cc traffic_test.cc
          bridging_test.cc queues_test.cc service_test.cc
          ../stress/streams.cc ../stress/stress_test.cc
  LIBRARIES ipoib_lab)
target_compile_definitions(system_tests PRIVATE CMAKE_PATH="${CMAKE_COMMAND}"
                                                BUILD_DIRECTORY="${PROJECT_BINARY_DIR}")

file(GLOB ipoibctl_tests CONFIGURE_DEPENDS ipoibctl/*.cc)
target_sources(system_tests PRIVATE ${ipoibctl_tests})
target_link_libraries(system_tests PRIVATE ipoib_control)
