add_compile_definitions(IPOIB_VERSION="${PROJECT_VERSION}")
add_subdirectory(control)
add_subdirectory(ipoibd)
add_subdirectory(ipoibctl)
