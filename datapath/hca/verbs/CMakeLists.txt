pkg_check_modules(ibumad REQUIRED IMPORTED_TARGET libibumad)
pkg_check_modules(rdmacm REQUIRED IMPORTED_TARGET librdmacm)

add_library(ipoib_verbs STATIC
  adapter_facts.cc
  cm_channel.cc
  device.cc
  failed_calls.cc
  infiniband_management.cc
  kernel_cm.cc
  kernel_interfaces.cc
  kernel_memberships.cc
  kernel_watch.cc
  port_counters.cc
  ports.cc
  queues.cc
  roce_adapter.cc
  roce_addresses.cc
  roce_management.cc
  roce_routes.cc
  umad_port.cc
  verbs_adapter.cc
  verbs_management.cc)
target_link_libraries(ipoib_verbs
  PUBLIC ipoib_datapath
  PRIVATE PkgConfig::ibumad PkgConfig::rdmacm PkgConfig::libnl)
