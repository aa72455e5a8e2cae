// Starting a thread.
#pragma once

#include <csignal>
#include <system_error>
#include <thread>

#include "datapath/base/error.h"

namespace ipoib {

// The thread takes no signal, since those are the program's. Throws Error.
template <typename Function>
std::thread start_thread(Function function) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread;
  int error = 0;
  try {
    thread = std::thread(std::move(function));
  } catch (const std::system_error& failure) {
    error = failure.code().value();
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) throw_system_error(error, "start a thread", "raise the limit on tasks");
  return thread;
}

}  // namespace ipoib
