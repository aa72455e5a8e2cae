cmake_minimum_required(VERSION 3.16)
project(ipoib-echo LANGUAGES C)

find_package(ipoib-dpdk REQUIRED)
add_executable(ipoib-echo echo.c)
target_link_libraries(ipoib-echo PRIVATE ipoib::dpdk)
