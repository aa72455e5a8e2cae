#include "tools/ipoibd/sandbox/syscall_filter.h"

#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/if_tun.h>
#include <linux/netlink.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <sstream>

#include "datapath/base/error.h"
#include "datapath/base/sanitizer.h"

namespace ipoib {
namespace {

// Of an argument that the kernel reads as 32 bits.
scmp_arg_cmp is(unsigned argument, uint32_t value, uint32_t mask = UINT32_MAX) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}

class Filter {
 public:
  Filter() : rules_(seccomp_init(SCMP_ACT_ERRNO(ENOSYS)), seccomp_release) {
    check(rules_ ? seccomp_attr_set(rules_.get(), SCMP_FLTATR_CTL_TSYNC, 1) : -ENOMEM);
    check(seccomp_attr_set(rules_.get(), SCMP_FLTATR_API_SYSRAWRC, 1));
    // Before Linux 5.16 a filter otherwise turns on mitigations that slow the packet path.
    seccomp_attr_set(rules_.get(), SCMP_FLTATR_CTL_SSB, 1);
    // A binary search, for kernels that do not cache verdicts.
    seccomp_attr_set(rules_.get(), SCMP_FLTATR_CTL_OPTIMIZE, 2);
  }

  // `names` has spaces between them. libseccomp skips one that this architecture lacks.
  void allow(const char* names, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    std::istringstream words(names);
    for (std::string name; words >> name;) {
      check(seccomp_rule_add_array(rules_.get(), SCMP_ACT_ALLOW,
                                   seccomp_syscall_resolve_name(name.c_str()),
                                   static_cast<unsigned>(conditions.size()), conditions.begin()));
    }
  }

  void load() { check(seccomp_load(rules_.get())); }

 private:
  static void check(int result) {
    if (result < 0)
      throw_system_error(-result, "filter system calls", "the kernel needs CONFIG_SECCOMP_FILTER");
  }

  std::unique_ptr<void, void (*)(scmp_filter_ctx)> rules_;
};

// What any program with threads does to itself, and to descriptors that it has.
void allow_basics(Filter& filter) {
  filter.allow("read readv pread64 write writev pwrite64 lseek _llseek close getdents64");
  filter.allow("fstat fstat64 newfstatat fstatat64 stat stat64 lstat lstat64 statx");
  filter.allow("access faccessat faccessat2 readlink readlinkat");
  filter.allow("epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2 poll ppoll ppoll_time64");
  filter.allow("recv recvfrom recvmsg send sendto sendmsg getsockname getsockopt setsockopt bind");
  filter.allow("brk munmap mremap madvise futex futex_time64 set_robust_list rseq membarrier");
  filter.allow(
      "clock_gettime clock_gettime64 gettimeofday time nanosleep clock_nanosleep "
      "clock_nanosleep_time64");
  filter.allow(
      "rt_sigaction rt_sigprocmask rt_sigpending rt_sigreturn sigreturn sigaltstack "
      "restart_syscall");
  filter.allow("getpid gettid getuid getuid32 geteuid geteuid32 getgid getgid32 getrandom uname");
  filter.allow("sched_yield sched_getaffinity getrlimit ugetrlimit exit exit_group");
  filter.allow("mmap mmap2 mprotect", {is(2, 0, PROT_EXEC)});
  filter.allow("prlimit64", {is(0, 0)});
  filter.allow("tgkill", {is(0, ::getpid())});
#if defined(__s390__)
  filter.allow("clone", {is(1, CLONE_THREAD, CLONE_THREAD)});
#else
  filter.allow("clone", {is(0, CLONE_THREAD, CLONE_THREAD)});
#endif
  for (const uint32_t option : {PR_SET_NAME, PR_GET_NAME}) filter.allow("prctl", {is(0, option)});
  // Not F_SETOWN, which sends signals to any process of the user's.
  for (const uint32_t command :
       {F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_OFD_GETLK, F_OFD_SETLK, F_ADD_SEALS, F_GET_SEALS}) {
    filter.allow("fcntl fcntl64", {is(1, command)});
  }
  if (kHasSanitizer)
    filter.allow("clone getdents open pipe pipe2 ptrace prctl wait4 getppid getrusage");
}

void allow_socket(Filter& filter, int family, int type, int protocol) {
  filter.allow("socket", {is(0, family), is(1, type, ~uint32_t{SOCK_NONBLOCK | SOCK_CLOEXEC}),
                          is(2, protocol)});
}

}  // namespace

void filter_daemon_calls(bool has_real_adapter) {
  Filter filter;
  allow_basics(filter);
  // Landlock's first version judges neither O_TRUNC nor an access mode of 3.
  for (const uint32_t mode : {O_RDONLY, O_WRONLY, O_RDWR})
    filter.allow("openat", {is(2, mode, O_ACCMODE | O_TRUNC)});
  // The soft fabric's files, and a capture's buffer.
  filter.allow("unlink unlinkat rmdir fallocate ftruncate ftruncate64 memfd_create");
  // The control socket. With no connect and no datagram socket, other programs' are out of reach.
  allow_socket(filter, AF_UNIX, SOCK_STREAM, 0);
  filter.allow("listen accept4");
  filter.allow("ioctl", {is(1, TUNSETCARRIER)});
  filter.allow("sched_setaffinity wait4");
  if (has_real_adapter) {
    filter.allow("ioctl",
                 {is(1, RDMA_IOCTL_MAGIC << _IOC_TYPESHIFT, _IOC_TYPEMASK << _IOC_TYPESHIFT)});
    // RoCE reads the host's addresses, names its Ethernet interface, and joins IP groups.
    for (const int protocol : {NETLINK_ROUTE, NETLINK_RDMA})
      allow_socket(filter, AF_NETLINK, SOCK_RAW, protocol);
    for (const int family : {AF_INET, AF_INET6}) allow_socket(filter, family, SOCK_DGRAM, 0);
    filter.allow("ioctl", {is(1, SIOCGIFNAME)});
    // libibverbs resolves an Ethernet address with these, for the providers that leave it that.
    filter.allow("ioctl", {is(1, SIOCGIFINDEX)});
    filter.allow(
        "timerfd_create timerfd_settime timerfd_settime64 select _newselect pselect6 "
        "pselect6_time64");
  }
  filter.load();
}

void filter_helper_calls() {
  Filter filter;
  allow_basics(filter);
  filter.allow("openat ioctl rmdir unlinkat");
  filter.allow("fcntl fcntl64", {is(1, F_DUPFD_CLOEXEC)});
  filter.allow("setns", {is(1, CLONE_NEWNET)});
  filter.allow("unshare", {is(0, CLONE_NEWNET)});
  allow_socket(filter, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
  for (const uint32_t command : {BPF_MAP_CREATE, BPF_PROG_LOAD})
    filter.allow("bpf", {is(0, command)});
  // syslog, and systemd's barrier.
  filter.allow("socket", {is(0, AF_UNIX)});
  filter.allow("connect pipe2 getegid getegid32");
  filter.load();
}

}  // namespace ipoib
