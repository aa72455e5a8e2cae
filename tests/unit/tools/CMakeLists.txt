ipoib_add_tests(tools SOURCES memberships_test.cc LIBRARIES ipoib_tap)
