#include "netif/host/tap/bonded_carrier.h"

#include <linux/if_tun.h>
#include <sys/ioctl.h>

#include <array>
#include <atomic>
#include <csignal>

namespace ipoib {
namespace {

// A signal handler can reach nothing else.
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
std::atomic<int> bonded_tap = -1;
std::array<struct sigaction, NSIG> earlier_actions;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

void drop_carrier() {
  const int off = 0;
  if (const int tap = bonded_tap; tap >= 0) ::ioctl(tap, TUNSETCARRIER, &off);
}

void handle_fatal_signal(int number, siginfo_t* cause, void* /*context*/) {
  drop_carrier();
  ::sigaction(number, &earlier_actions[number], nullptr);
  // A bad access comes again by itself, with its address.
  if (number != SIGSEGV || cause->si_code <= 0) ::raise(number);
}

}  // namespace

BondedCarrier::~BondedCarrier() {
  drop_if_bonded();
  bonded_tap = -1;
}

void BondedCarrier::set_bonded(int tap, bool is_bonded) {
  is_bonded_ = is_bonded;
  bonded_tap = is_bonded ? tap : -1;
}

void BondedCarrier::drop_if_bonded() const {
  if (is_bonded_) drop_carrier();
}

void BondedCarrier::handle_fatal_signals() {
  struct sigaction action{};
  action.sa_sigaction = handle_fatal_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (const int number : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGQUIT, SIGSEGV}) {
    struct sigaction& earlier = earlier_actions[number];
    ::sigaction(number, nullptr, &earlier);
    // A shell has its background jobs ignore SIGQUIT.
    if (earlier.sa_handler != SIG_IGN) ::sigaction(number, &action, nullptr);
  }
}

}  // namespace ipoib
