set(fuzzers control fabric host management shared_memory)

# Without IPOIB_FUZZ nothing here is built, but clang-tidy learns how to compile it.
add_library(fuzz_harness STATIC EXCLUDE_FROM_ALL packets.cc peer.cc rig.cc target.cc)
target_link_libraries(fuzz_harness PUBLIC ipoib_sim ipoib_control)


if(NOT IPOIB_FUZZ)
  list(TRANSFORM fuzzers APPEND .cc OUTPUT_VARIABLE sources)
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(fuzz_sources PRIVATE fuzz_harness)
  return()
endif()

add_custom_target(fuzz_tests)
foreach(name IN LISTS fuzzers)
  add_executable(fuzz_${name} ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_harness)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzz_tests fuzz_${name})
  add_test(NAME Fuzz.${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-one ${PROJECT_BINARY_DIR} ${name} 5 -seed=1)
  set_tests_properties(Fuzz.${name} PROPERTIES LABELS fuzz TIMEOUT 120)
endforeach()
