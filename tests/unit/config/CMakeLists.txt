ipoib_add_tests(config SOURCES config_file_test.cc LIBRARIES ipoib_options)
target_compile_definitions(config_tests PRIVATE STORED_FILES="${CMAKE_CURRENT_SOURCE_DIR}/stored")
