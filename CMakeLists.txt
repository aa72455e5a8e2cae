cmake_minimum_required(VERSION 3.20)
project(ipoib VERSION 0.2.0 LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

option(BUILD_TESTING "Build the tests" ON)
option(IPOIB_DPDK "Build the DPDK front, driver and library, if DPDK is installed" ON)
option(IPOIB_WERROR "Treat warnings as errors" OFF)
option(IPOIB_FUZZ "Build the fuzzers too; needs Clang" OFF)
set(IPOIB_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The engine goes into the DPDK driver too.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

include_directories(${PROJECT_SOURCE_DIR})
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
                    $<$<COMPILE_LANGUAGE:CXX>:-Wnon-virtual-dtor> -fstack-protector-strong)
if(IPOIB_WERROR)
  add_compile_options(-Werror)
endif()
if(IPOIB_FUZZ)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR NOT IPOIB_SANITIZE)
    message(FATAL_ERROR "IPOIB_FUZZ needs Clang and IPOIB_SANITIZE; tests/fuzz/run sets up both, in a "
                        "build directory that no other compiler has used")
  endif()
  string(APPEND IPOIB_SANITIZE ",fuzzer-no-link")
endif()
if(IPOIB_SANITIZE)
  add_compile_options(-fsanitize=${IPOIB_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${IPOIB_SANITIZE})
endif()

# The packet path is many short functions in several libraries, so the programs that we install are
# optimised as they are linked. The objects hold ordinary code too, which tests link quickly.
function(ipoib_on_packet_path library)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT IPOIB_SANITIZE)
    target_compile_options(${library} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-flto=auto -ffat-lto-objects -O3 -fno-tree-vectorize>)
  endif()
endfunction()

find_package(PkgConfig REQUIRED)
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)
pkg_check_modules(libnl REQUIRED IMPORTED_TARGET libnl-route-3.0)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
# A result from an earlier run may be for another DPDK.
unset(dpdk_driver_headers CACHE)
if(IPOIB_DPDK)
  pkg_check_modules(libdpdk IMPORTED_TARGET libdpdk>=22.11)
endif()
if(NOT IPOIB_DPDK OR NOT libdpdk_FOUND)
  set(libdpdk_FOUND FALSE)
  message(STATUS "Leaving out --front dpdk, the DPDK driver and libipoib-dpdk")
else()
  # They promise no ABI, so a copy is used only if its directory has the installed version's name.
  find_path(dpdk_driver_headers ethdev_driver.h NO_DEFAULT_PATH
            PATHS ${libdpdk_INCLUDE_DIRS} /usr/local/include/dpdk-driver/${libdpdk_VERSION})
  if(NOT dpdk_driver_headers)
    message(STATUS "Leaving out the DPDK driver and libipoib-dpdk, which need DPDK's driver "
                   "headers; packaging/install-dependencies dpdk gets them")
  endif()
endif()
include(GNUInstallDirs)

add_subdirectory(datapath)
add_subdirectory(cm)
add_subdirectory(netif)
add_subdirectory(tools)
add_subdirectory(packaging)

if(BUILD_TESTING)
  enable_testing()
  if(IPOIB_FUZZ)
    # Only the product's branches should guide a fuzzer.
    add_compile_options(-fno-sanitize=fuzzer-no-link)
  endif()
  add_subdirectory(tests)
endif()
