# The checks that need no build of their own. `check packages` and `check clone` are run by hand.
foreach(check IN ITEMS unit manuals completion debian)
  add_test(NAME Packaging.${check}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${check} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  # With the system tests, since the sanitizers' build need not have the programs.
  set_tests_properties(Packaging.${check} PROPERTIES LABELS system TIMEOUT 120)
endforeach()
