file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(ipoib_test_support STATIC ${sources})
target_link_libraries(ipoib_test_support PUBLIC ipoib_soft)

# Every packet of a simulation passes through this code.
if(IPOIB_SANITIZE)
  target_compile_options(ipoib_test_support PRIVATE -O1)
else()
  target_compile_options(ipoib_test_support PRIVATE -O2)
endif()
