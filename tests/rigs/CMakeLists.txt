add_executable(rigs_tests opensm_test.cc)
target_link_libraries(rigs_tests PRIVATE ipoib_cm ipoib_verbs ipoib_test_support ibumad
                                           GTest::gtest_main)

# A guest takes long to boot, so each is one test that makes many checks. It takes two cores.
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(programs ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_test(NAME Rigs.OpenSm
         COMMAND ${here}/opensm-fabric ${here}/opensm-checks $<TARGET_FILE:rigs_tests>)
set_tests_properties(Rigs.OpenSm PROPERTIES
                     LABELS rigs TIMEOUT 1200 ENVIRONMENT RXE_GUEST_TIMEOUT=900)
