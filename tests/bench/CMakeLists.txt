find_package(benchmark REQUIRED)

# Built by tests/bench/run alone.
add_executable(engine_bench EXCLUDE_FROM_ALL engine_bench.cc)
target_link_libraries(engine_bench PRIVATE ipoib_sim benchmark::benchmark_main)
target_compile_options(engine_bench PRIVATE -O2)
target_link_options(engine_bench PRIVATE -flto=auto)

add_executable(tap_floor EXCLUDE_FROM_ALL tap_floor.cc)
target_link_libraries(tap_floor PRIVATE ipoib_datapath)
target_compile_options(tap_floor PRIVATE -O2)

add_executable(udp_gso EXCLUDE_FROM_ALL udp_gso.cc)
target_link_libraries(udp_gso PRIVATE ipoib_datapath)
