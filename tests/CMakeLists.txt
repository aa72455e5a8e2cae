find_package(GTest REQUIRED)
include(GoogleTest)

# One program of tests. Its CTest label is its name.
function(ipoib_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 tests "" "" "SOURCES;LIBRARIES;PROPERTIES")
  add_executable(${name}_tests ${tests_SOURCES})
  target_link_libraries(${name}_tests PRIVATE ${tests_LIBRARIES} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       PROPERTIES LABELS ${name} TIMEOUT 300 ${tests_PROPERTIES})
endfunction()

# The tests' own code need not be fast, and compiles in half the time like this.
add_compile_options(-O0)
add_link_options(-fno-lto)

file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     */CMakeLists.txt unit/*/CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH directory)
  add_subdirectory(${directory})
endforeach()
