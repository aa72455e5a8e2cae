#include "netif/host/tap/helper/bpf.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "datapath/base/error.h"

namespace ipoib::bpf {
namespace {

// The kernel wants zeros in all that a command does not use.
template <typename Fill>
FileDescriptor call(bpf_cmd command, Fill fill) {
  bpf_attr attributes;
  std::memset(&attributes, 0, sizeof attributes);
  fill(attributes);
  FileDescriptor made(
      static_cast<int>(::syscall(SYS_bpf, command, &attributes, sizeof attributes)));
  if (!made) {
    throw_system_error(errno, "load an eBPF program",
                       "it takes Linux 5.12, and CAP_SYS_ADMIN outside a user namespace");
  }
  return made;
}

}  // namespace

FileDescriptor make_shared_array(size_t size) {
  return call(BPF_MAP_CREATE, [size](bpf_attr& map) {
    map.map_type = BPF_MAP_TYPE_ARRAY;
    map.key_size = sizeof(uint32_t);
    map.value_size = static_cast<uint32_t>(size);
    map.max_entries = 1;
    map.map_flags = BPF_F_MMAPABLE;
  });
}

FileDescriptor Program::submit() const {
  return call(BPF_PROG_LOAD, [this](bpf_attr& program) {
    program.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
    program.insns = reinterpret_cast<uintptr_t>(code_.data());
    program.insn_cnt = static_cast<uint32_t>(code_.size());
    program.license = reinterpret_cast<uintptr_t>("MIT");
    std::string_view("ipoibd").copy(program.prog_name, sizeof program.prog_name - 1);
  });
}

void Program::place(Label label) {
  const auto [first, last] = jumps_.equal_range(label);
  for (auto jump = first; jump != last; ++jump) {
    code_[jump->second].off = static_cast<int16_t>(code_.size() - jump->second - 1);
  }
}

void Program::emit(unsigned opcode, Register to, Register from, int offset, size_t value) {
  constexpr uint8_t kRegisterBits = 0xf;
  bpf_insn& instruction = code_.emplace_back();
  instruction.code = static_cast<uint8_t>(opcode);
  instruction.dst_reg = to & kRegisterBits;
  instruction.src_reg = from & kRegisterBits;
  instruction.off = static_cast<int16_t>(offset);
  instruction.imm = static_cast<int32_t>(value);
}

}  // namespace ipoib::bpf
