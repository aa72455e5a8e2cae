ipoib_add_tests(doctor SOURCES readings_test.cc stacking_test.cc LIBRARIES ipoib_diagnosis)
