add_library(engine_cases OBJECT
  batching_test.cc
  bond_test.cc
  bridging_test.cc
  claims_test.cc
  connections_test.cc
  fairness_test.cc
  guests_test.cc
  host_test.cc
  limits_test.cc
  queues_test.cc
  order_test.cc
  recovery_test.cc
  send_queue_test.cc
  subnet_answers_test.cc
  subnet_test.cc)
target_link_libraries(engine_cases PUBLIC ipoib_sim GTest::gtest)
ipoib_add_tests(engine LIBRARIES engine_cases)
gtest_discover_tests(engine_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_PREFIX ThreeQueues/
                     TEST_FILTER -Threads.*:*Batching*:*AnyNumberMayCome*
                     PROPERTIES LABELS engine TIMEOUT 300 ENVIRONMENT IPOIB_TEST_QUEUES=3)

# A program of its own, or the linker would give it the other tests' unoptimised copies of the
# engine's inline functions. With sanitizers it still takes minutes.
add_library(simulation_cases OBJECT simulation_test.cc)
target_link_libraries(simulation_cases PUBLIC ipoib_sim GTest::gtest)
ipoib_add_tests(simulation LIBRARIES simulation_cases PROPERTIES TIMEOUT 1200)

# The same tests, with one of the engine's files replaced by a faulty copy. The linker then leaves
# the library's own copy out.
set(mutant_source ${CMAKE_CURRENT_BINARY_DIR}/mutant.cc)
file(TOUCH ${mutant_source})
add_executable(mutant EXCLUDE_FROM_ALL ${mutant_source})
target_link_libraries(mutant PRIVATE engine_cases simulation_cases GTest::gtest_main)
target_compile_options(mutant PRIVATE -w)
if(NOT IPOIB_SANITIZE)
  add_test(NAME EachGuardIsNeeded
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/put-faults-back ${PROJECT_BINARY_DIR})
  set_tests_properties(EachGuardIsNeeded PROPERTIES LABELS guards TIMEOUT 600)
endif()

# It replaces operator new, which the sanitizers do too.
if(NOT IPOIB_SANITIZE)
  ipoib_add_tests(allocation SOURCES allocation_test.cc LIBRARIES ipoib_sim)
endif()
