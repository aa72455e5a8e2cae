set(programs ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

# Each check has a scratch host of its own.
function(add_host_checks script)
  foreach(check IN LISTS ARGN)
    add_test(NAME Hosts.${check}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scratch-host ${script} ${programs} ${check})
    set_tests_properties(Hosts.${check} PROPERTIES LABELS hosts TIMEOUT 600)
  endforeach()
endfunction()

add_host_checks(manager-checks
  networkd netplan network_manager ifupdown ifupdown_without_the_unit
  network_manager_starts_first network_manager_leaves_other_interfaces_alone
  udev_leaves_the_mac_alone an_idle_tap_is_taken_over any_other_tap_is_left_alone
  the_units_make_no_ordering_cycle)
add_host_checks(container-checks macvlan dhcp bridge host_device network_attachment_definitions)

# Rigs.InfiniBand uses the tools in a VM that has no network.
add_test(NAME Rigs.InfiniBand.tools
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fetch-tools ${programs}/../host-tools)
set_tests_properties(Rigs.InfiniBand.tools PROPERTIES LABELS rigs FIXTURES_SETUP host_tools)
