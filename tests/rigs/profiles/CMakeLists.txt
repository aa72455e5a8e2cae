add_library(adapter-profile MODULE
  addresses.cc device.cc families.cc journal.cc mlx5_memory.cc queues.cc sysfs.cc umad.cc
  work_requests.cc)
# Beside the programs, where a VM's scripts look for it.
set_target_properties(adapter-profile PROPERTIES
                      PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_link_libraries(adapter-profile PRIVATE PkgConfig::ibverbs ibumad ${CMAKE_DL_LIBS})
