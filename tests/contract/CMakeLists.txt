ipoib_add_tests(contract
  SOURCES connections_test.cc contract.cc datagrams_test.cc queues_test.cc threads_test.cc stacks.cc
  LIBRARIES ipoib_cm ipoib_soft ipoib_verbs)
