foreach(check IN ITEMS dependencies_run_one_way netif_has_its_layers protocol_code_is_pure
                       plumbing_has_one_home counters_are_documented)
  add_test(NAME Layout.${check} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${check})
  set_tests_properties(Layout.${check} PROPERTIES LABELS layout)
endforeach()
