// As much of eBPF (RFC 9669) as two short socket programs need.
#pragma once

#include <linux/bpf.h>

#include <cstdint>
#include <map>
#include <vector>

#include "datapath/base/file_descriptor.h"

namespace ipoib::bpf {

// R0 takes results, and R1 to R5 do not outlast a load from the packet, which needs the program's
// argument in R6. R10 is the top of the stack.
enum Register : uint8_t { kR0, kR1, kR2, kR3, kR4, kR5, kR6, kR7, kR8, kR9, kR10 };

// An array of one zeroed element, which processes can map. Throws Error.
FileDescriptor make_shared_array(size_t size);

// Operations and sizes are the kernel's constants, such as BPF_ADD, BPF_JEQ and BPF_W.
class Program {
 public:
  using Label = unsigned;

  // Hands it to the kernel. Throws Error.
  FileDescriptor submit() const;

  // to = to `operation` from, in 64 bits and in 32.
  void alu(unsigned operation, Register to, Register from) {
    emit(BPF_ALU64 | operation | BPF_X, to, from);
  }
  void alu(unsigned operation, Register to, size_t value) {
    emit(BPF_ALU64 | operation | BPF_K, to, kR0, 0, value);
  }
  void alu32(unsigned operation, Register to, Register from) {
    emit(BPF_ALU | operation | BPF_X, to, from);
  }
  void alu32(unsigned operation, Register to, size_t value) {
    emit(BPF_ALU | operation | BPF_K, to, kR0, 0, value);
  }

  // A big-endian field of the frame, into R0. If the frame is too short, the program returns 0.
  void load_field(unsigned size, size_t at) { emit(BPF_LD | BPF_ABS | size, kR0, kR0, 0, at); }
  void load_field(unsigned size, Register at) { emit(BPF_LD | BPF_IND | size, kR0, at); }

  void load(unsigned size, Register to, Register base, int offset) {
    emit(BPF_LDX | BPF_MEM | size, to, base, offset);
  }
  void store(unsigned size, Register base, int offset, Register from) {
    emit(BPF_STX | BPF_MEM | size, base, from, offset);
  }
  // In one step, on 64 bits. `value` gets what was there before.
  void fetch_add(Register base, int offset, Register value) {
    emit(BPF_STX | BPF_ATOMIC | BPF_DW, base, value, offset, BPF_ADD | BPF_FETCH);
  }
  void load_address(Register to, const FileDescriptor& array, size_t offset) {
    emit(BPF_LD | BPF_IMM | BPF_DW, to, Register{BPF_PSEUDO_MAP_VALUE}, 0, array.get());
    emit(0, kR0, kR0, 0, offset);
  }

  // Jumps go forward, to a label that is placed later.
  void jump(Label to) { jump_if(kR0, BPF_JA, 0, to); }
  void jump_if(Register left, unsigned comparison, size_t right, Label to) {
    jumps_.emplace(to, code_.size());
    emit(BPF_JMP | comparison | BPF_K, left, kR0, 0, right);
  }
  void place(Label label);
  // Returns R0.
  void exit() { emit(BPF_JMP | BPF_EXIT, kR0, kR0); }

 private:
  void emit(unsigned opcode, Register to, Register from, int offset = 0, size_t value = 0);

  std::vector<bpf_insn> code_;
  std::multimap<Label, size_t> jumps_;
};

}  // namespace ipoib::bpf
