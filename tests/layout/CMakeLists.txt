foreach(check IN ITEMS dependencies_run_one_way protocol_code_is_pure counters_are_documented)
  add_test(NAME Layout.${check} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${check})
  set_tests_properties(Layout.${check} PROPERTIES LABELS layout)
endforeach()
