// For LD_PRELOAD. It hides IFF_BACKPRESSURE from the kernel, which then acts as those before 7.3.
#include <linux/if.h>
#include <linux/if_tun.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <asm/ioctl.h>

extern "C" [[gnu::visibility("default")]] int ioctl(int descriptor, unsigned long request,
                                                    void* argument) {
  constexpr short kBackPressure = 0x80;
  if (request == TUNSETIFF) static_cast<ifreq*>(argument)->ifr_flags &= ~kBackPressure;
  return static_cast<int>(::syscall(SYS_ioctl, descriptor, request, argument));
}
