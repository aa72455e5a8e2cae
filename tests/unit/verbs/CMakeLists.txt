ipoib_add_tests(verbs SOURCES quirks_test.cc verbs_test.cc LIBRARIES ipoib_sim ipoib_verbs)
