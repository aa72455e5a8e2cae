install(FILES man/ipoibd.8 man/ipoibctl.8 DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
install(FILES man/ipoib.conf.5 DESTINATION ${CMAKE_INSTALL_MANDIR}/man5)
install(FILES ib0.conf DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/ipoibd/examples)
# systemd looks under lib, whatever the libraries' directory is called.
install(FILES ipoibd@.service ipoibd-modules@.service DESTINATION lib/systemd/system)
install(FILES 98-ipoibd.link DESTINATION lib/systemd/network)
foreach(program IN ITEMS ipoibd ipoibctl)
  install(FILES completion.bash RENAME ${program}
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endforeach()
