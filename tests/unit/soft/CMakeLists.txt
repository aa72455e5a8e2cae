ipoib_add_tests(soft
  SOURCES adapter_test.cc administrator_test.cc discards_test.cc fabric_files_test.cc
          faults_test.cc medium_test.cc rate_test.cc shared_fabric_test.cc train_test.cc
  LIBRARIES ipoib_test_support)
