ipoib_add_tests(verbs
                SOURCES address_vectors_test.cc port_counters_test.cc quirks_test.cc rings_test.cc
                        verbs_test.cc
                LIBRARIES ipoib_sim ipoib_verbs)
target_compile_definitions(verbs_tests PRIVATE IPOIB_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
