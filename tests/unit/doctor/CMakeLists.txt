# The steps that judge plain values. They belong to a program, so they are compiled again here.
set(steps counters_step drops_step host_links machine_steps master_steps route_step tables_step
          targets ../terminal)
list(TRANSFORM steps REPLACE ".+" "${PROJECT_SOURCE_DIR}/tools/ipoibctl/doctor/\\0.cc")
ipoib_add_tests(doctor
                SOURCES readings_test.cc stacking_test.cc ${steps}
                LIBRARIES ipoib_verbs ipoib_netif nlohmann_json::nlohmann_json)
