// The least that a link of two processes and two TAPs can cost. Each reads frames from its TAP
// straight into a shared ring, and the other writes them to its own: no protocol, no checksum and
// no further copy. It sleeps whenever it has nothing to do, or with --spin first keeps looking
// for as long as ipoibd does.
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

constexpr unsigned kSlots = 64;
constexpr size_t kSlotSize = 66048;
constexpr int kBurst = 16;
constexpr std::chrono::microseconds kSpinTime(50);

struct Inbox {
  alignas(64) std::atomic<unsigned> head;
  alignas(64) std::atomic<unsigned> tail;
  std::array<size_t, kSlots> sizes;
  alignas(64) std::array<std::array<char, kSlotSize>, kSlots> frames;

  bool has_room() const { return head - tail < kSlots; }
  bool has_frames() const { return head != tail; }
};

struct Side {
  alignas(64) std::atomic<bool> is_asleep;
  int bell;
  Inbox inbox;
};

void insist(bool succeeded, const char* subject) {
  if (succeeded) return;
  std::perror(subject);
  std::exit(2);
}

int open_tap(const char* name) {
  ifreq request{};
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  std::string_view(name).copy(request.ifr_name, IFNAMSIZ - 1);
  const int tap = ::open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  insist(tap >= 0 && ::ioctl(tap, TUNSETIFF, &request) == 0 &&
             ::ioctl(tap, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6) == 0,
         name);
  return tap;
}

int deliver(int tap, Inbox& inbox) {
  int count = 0;
  for (; count < kBurst && inbox.has_frames(); ++count, ++inbox.tail) {
    const unsigned slot = inbox.tail % kSlots;
    // It fails while the interface is down.
    if (::write(tap, inbox.frames[slot].data(), inbox.sizes[slot]) < 0) continue;
  }
  return count;
}

int collect(int tap, Inbox& outbox) {
  int count = 0;
  for (; count < kBurst && outbox.has_room(); ++count, ++outbox.head) {
    const unsigned slot = outbox.head % kSlots;
    const ssize_t size = ::read(tap, outbox.frames[slot].data(), kSlotSize);
    if (size <= 0) break;
    outbox.sizes[slot] = static_cast<size_t>(size);
  }
  return count;
}

[[noreturn]] void relay(int tap, Side& self, Side& peer, bool spins) {
  for (std::chrono::steady_clock::time_point spin_until;;) {
    const bool peer_was_blocked = !self.inbox.has_room();
    const int delivered = deliver(tap, self.inbox);
    const int sent = collect(tap, peer.inbox);
    if ((sent > 0 || peer_was_blocked) && peer.is_asleep.exchange(false)) {
      ::eventfd_write(peer.bell, 1);
    }
    if (delivered == kBurst || sent == kBurst) continue;
    if (spins) {
      const auto now = std::chrono::steady_clock::now();
      if (delivered + sent > 0) spin_until = now + kSpinTime;
      if (now < spin_until) {
        if (delivered + sent == 0) ::sched_yield();
        continue;
      }
    }

    self.is_asleep = true;
    if (!self.inbox.has_frames()) {
      std::array<pollfd, 2> waits = {{{self.bell, POLLIN, 0}, {tap, POLLIN, 0}}};
      const bool can_send = peer.inbox.has_room();
      ::poll(waits.data(), can_send ? 2 : 1, can_send ? -1 : 1);
      if (eventfd_t rings = 0; waits[0].revents != 0) ::eventfd_read(self.bell, &rings);
    }
    self.is_asleep = false;
  }
}

}  // namespace

int main(int count, char** arguments) {
  const bool spins = count == 4 && std::string_view(arguments[3]) == "--spin";
  if (count != 3 && !spins) {
    std::fputs("usage: tap_floor TAP TAP [--spin]\n", stderr);
    return 1;
  }
  void* memory =
      ::mmap(nullptr, 2 * sizeof(Side), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  insist(memory != MAP_FAILED, "mmap");
  auto* sides = static_cast<Side*>(memory);
  for (const int index : {0, 1}) sides[index].bell = ::eventfd(0, EFD_NONBLOCK);

  const int self = ::fork() == 0 ? 1 : 0;
  if (self == 1) ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  relay(open_tap(arguments[1 + self]), sides[self], sides[1 - self], spins);
}
