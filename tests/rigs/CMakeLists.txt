add_subdirectory(profiles)

add_executable(rigs_tests opensm_test.cc)
target_link_libraries(rigs_tests PRIVATE ipoib_cm ipoib_verbs ipoib_test_support ibumad
                                           GTest::gtest_main)

# A VM takes long to boot, so each is one test that makes many checks.
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(programs ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_test(NAME Rigs.OpenSm
         COMMAND ${here}/opensm-fabric ${here}/opensm-checks $<TARGET_FILE:rigs_tests>)
add_test(NAME Rigs.SoftRoce COMMAND ${here}/rxe-guest ${here}/roce-checks ${programs})
add_test(NAME Rigs.InfiniBand COMMAND ${here}/ib-guest ${here}/infiniband-checks ${programs})
add_test(NAME Rigs.Switch COMMAND ${here}/ib-guest ${here}/switch-checks ${programs})
add_test(NAME Rigs.Bond COMMAND ${here}/ib-guest ${here}/bond-checks ${programs})
add_test(NAME Rigs.InfiniBandFamilies
         COMMAND ${here}/ib-guest ${here}/infiniband-family-checks ${programs})
add_test(NAME Rigs.RoceFamilies COMMAND ${here}/rxe-guest ${here}/roce-family-checks ${programs})
set(vms Rigs.SoftRoce Rigs.InfiniBand Rigs.Switch Rigs.Bond Rigs.InfiniBandFamilies
           Rigs.RoceFamilies)
set_tests_properties(Rigs.OpenSm ${vms} PROPERTIES
                     LABELS rigs TIMEOUT 1500 ENVIRONMENT RXE_GUEST_TIMEOUT=1200)
set_tests_properties(${vms} PROPERTIES PROCESSORS 2)
set_tests_properties(Rigs.InfiniBand PROPERTIES FIXTURES_REQUIRED host_tools)
