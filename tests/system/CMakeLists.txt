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

add_library(no_back_pressure MODULE no_back_pressure.cc)

file(GLOB system_cases CONFIGURE_DEPENDS *_test.cc ipoibctl/*.cc)
ipoib_add_tests(system
  SOURCES ${system_cases} ../stress/streams.cc ../stress/stress_test.cc
  LIBRARIES ipoib_lab ipoib_daemon seccomp)
target_compile_definitions(system_tests PRIVATE CMAKE_PATH="${CMAKE_COMMAND}"
                                                BUILD_DIRECTORY="${PROJECT_BINARY_DIR}"
                                                NO_BACK_PRESSURE="$<TARGET_FILE:no_back_pressure>")
add_dependencies(system_tests no_back_pressure)
