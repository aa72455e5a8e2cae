#include "netif/host/tap/helper/steering_programs.h"

#include <linux/if_tun.h>
#include <sys/ioctl.h>

#include <bit>
#include <cerrno>

#include "datapath/base/error.h"
#include "netif/host/tap/helper/bpf.h"

namespace ipoib::helper {
namespace {

using namespace bpf;

constexpr size_t kIpAt = EthernetHeader::kSize;

constexpr Register kFrame = kR6;
constexpr Register kHash = kR7;
constexpr Register kPortsAt = kR8;
// As in IPv4's header: zero unless it is a fragment, with the offset in the low bits.
constexpr Register kFragment = kR9;
constexpr int kFragmentIdOnStack = -4;

enum Label : Program::Label {
  kIpv6,
  kTransport,
  kPorts,
  kLaterFragment,
  kMixPorts,
  kHashed,
  kShortRing,
  kCount,
};

// Mixes R0 into the hash, and leaves R0 as it is.
void mix(Program& p) {
  p.alu32(BPF_XOR, kHash, kR0);
  p.alu32(BPF_MUL, kHash, FlowHasher::kMultiplier);
  p.alu32(BPF_MOV, kR1, kHash);
  p.alu32(BPF_RSH, kR1, FlowHasher::kShift);
  p.alu32(BPF_XOR, kHash, kR1);
}

void mix_words(Program& p, size_t at, size_t size) {
  for (const size_t end = at + size; at < end; at += 4) {
    p.load_field(BPF_W, at);
    mix(p);
  }
}

// Each of these two leaves the protocol in R0.
void hash_ipv4(Program& p) {
  mix_words(p, kIpAt + ipv4::kSourceAt, 8);
  p.load_field(BPF_B, kIpAt);
  p.alu(BPF_AND, kR0, 0xf);
  p.alu(BPF_MUL, kR0, 4);
  p.alu(BPF_ADD, kPortsAt, kR0);
  p.load_field(BPF_H, kIpAt + ipv4::kIdAt);
  p.store(BPF_W, kR10, kFragmentIdOnStack, kR0);
  p.load_field(BPF_H, kIpAt + ipv4::kFragmentAt);
  p.alu(BPF_MOV, kFragment, kR0);
  p.alu(BPF_AND, kFragment, ipv4::kMoreFragments | ipv4::kOffsetMask);
  p.load_field(BPF_B, kIpAt + ipv4::kProtocolAt);
}

void hash_ipv6(Program& p) {
  constexpr size_t kFragmentHeaderAt = kIpAt + ipv6::kHeaderSize;
  mix_words(p, kIpAt + ipv6::kSourceAt, 32);
  p.alu(BPF_ADD, kPortsAt, ipv6::kHeaderSize);
  p.load_field(BPF_B, kIpAt + ipv6::kNextHeaderAt);
  p.jump_if(kR0, BPF_JNE, raw(IpProtocol::kFragment), kTransport);
  p.alu(BPF_ADD, kPortsAt, 8);
  p.load_field(BPF_W, kFragmentHeaderAt + 4);
  p.store(BPF_W, kR10, kFragmentIdOnStack, kR0);
  p.load_field(BPF_H, kFragmentHeaderAt + 2);
  p.alu(BPF_MOV, kFragment, kR0);
  p.alu(BPF_RSH, kFragment, 3);
  p.alu(BPF_OR, kFragment, ipv4::kMoreFragments);
  p.load_field(BPF_B, kFragmentHeaderAt);
}

// Points R1 at element R2 of one of the table's arrays.
template <typename Array>
void find_element(Program& p, const FileDescriptor& table, size_t array_at) {
  static_assert(std::has_single_bit(std::tuple_size_v<Array>));
  p.alu(BPF_AND, kR2, std::tuple_size_v<Array> - 1);
  p.alu(BPF_MUL, kR2, sizeof(typename Array::value_type));
  p.load_address(kR1, table, array_at);
  p.alu(BPF_ADD, kR1, kR2);
}

void find_fragment_ports(Program& p, const FileDescriptor& table) {
  p.load(BPF_W, kR2, kR10, kFragmentIdOnStack);
  p.alu(BPF_XOR, kR2, kHash);
  find_element<decltype(SteeringTable::fragment_ports)>(p, table,
                                                        offsetof(SteeringTable, fragment_ports));
}

// FlowHasher::hash(), step by step.
void hash_flow(Program& p, const FileDescriptor& table) {
  p.alu(BPF_MOV, kHash, size_t{0});
  p.alu(BPF_MOV, kPortsAt, kIpAt);
  p.alu(BPF_MOV, kFragment, size_t{0});
  p.store(BPF_W, kR10, kFragmentIdOnStack, kFragment);
  p.load_field(BPF_H, 2 * Mac::kSize);
  p.jump_if(kR0, BPF_JEQ, raw(EtherType::kIpv6), kIpv6);
  p.jump_if(kR0, BPF_JNE, raw(EtherType::kIpv4), kHashed);
  hash_ipv4(p);
  p.jump(kTransport);
  p.place(kIpv6);
  hash_ipv6(p);

  p.place(kTransport);
  mix(p);
  p.jump_if(kR0, BPF_JEQ, raw(IpProtocol::kTcp), kPorts);
  p.jump_if(kR0, BPF_JNE, raw(IpProtocol::kUdp), kHashed);
  p.place(kPorts);
  p.jump_if(kFragment, BPF_JSET, ipv4::kOffsetMask, kLaterFragment);
  p.load_field(BPF_W, kPortsAt);
  p.jump_if(kFragment, BPF_JEQ, 0, kMixPorts);
  find_fragment_ports(p, table);
  p.store(BPF_W, kR1, 0, kR0);
  p.jump(kMixPorts);
  p.place(kLaterFragment);
  find_fragment_ports(p, table);
  p.load(BPF_W, kR0, kR1, 0);
  p.place(kMixPorts);
  mix(p);
  mix(p);
  p.place(kHashed);
}

// Returns the ring's number among those of all queues.
Program steering_program(const FileDescriptor& table, size_t queues, size_t rings) {
  Program p;
  p.alu(BPF_MOV, kFrame, kR1);
  hash_flow(p, table);
  p.alu(BPF_AND, kHash, SteeringTable::kBuckets - 1);
  p.alu(BPF_MOV, kR2, kHash);
  find_element<decltype(SteeringTable::buckets)>(p, table, offsetof(SteeringTable, buckets));
  p.load(BPF_W, kR0, kFrame, offsetof(__sk_buff, len));
  p.fetch_add(kR1, 0, kR0);
  p.alu(BPF_RSH, kR0, SteeringTable::kRingShift);
  p.alu32(BPF_MOD, kHash, queues);
  p.alu(BPF_MUL, kHash, rings);
  p.alu(BPF_ADD, kR0, kHash);
  p.exit();
  return p;
}

// Returns how much of the frame to keep.
Program counting_program(const FileDescriptor& table, size_t rings, bool has_limits) {
  using Ring = SteeringTable::Ring;
  constexpr Register kRing = kR7;
  constexpr Register kCost = kR8;
  Program p;
  p.load(BPF_W, kR0, kR1, offsetof(__sk_buff, len));
  p.load(BPF_W, kRing, kR1, offsetof(__sk_buff, queue_mapping));
  p.alu(BPF_MOV, kCost, kR0);
  p.alu(BPF_ADD, kCost, kFrameOverhead);
  p.alu(BPF_MOV, kR2, kRing);
  find_element<decltype(SteeringTable::rings)>(p, table, offsetof(SteeringTable, rings));
  if (has_limits) {
    p.load(BPF_DW, kR2, kR1, offsetof(Ring, arrived));
    p.load(BPF_DW, kR3, kR1, offsetof(Ring, taken));
    p.alu(BPF_SUB, kR2, kR3);
    p.alu(BPF_ADD, kR2, kCost);
    p.alu32(BPF_MOD, kRing, rings);
    p.jump_if(kRing, BPF_JGE, SteeringPrograms::kLongRings, kShortRing);
    p.jump_if(kR2, BPF_JSLE, SteeringPrograms::kLongRingLimit, kCount);
    p.place(kShortRing);
    p.jump_if(kR2, BPF_JSLE, SteeringPrograms::kRingLimit, kCount);
    p.alu(BPF_MOV, kR0, size_t{0});
    p.exit();
    p.place(kCount);
  }
  p.fetch_add(kR1, offsetof(Ring, arrived), kCost);
  p.exit();
  return p;
}

}  // namespace

SteeringPrograms::SteeringPrograms(size_t queues, size_t rings)
    : rings_(rings),
      table_(make_shared_array(sizeof(SteeringTable))),
      steering_(steering_program(table_, queues, rings).submit()) {}

FileDescriptor SteeringPrograms::attach(const TapDevice& device) && {
  // A ring that pushes back is short, and must not drop.
  const FileDescriptor counting = counting_program(table_, rings_, !device.pushes_back()).submit();
  const auto set = [&](unsigned long request, int program) {
    if (::ioctl(device.descriptor(), request, &program) != 0)
      throw_system_error(errno, "steer the interface's flows");
  };
  set(TUNSETFILTEREBPF, counting.get());
  set(TUNSETSTEERINGEBPF, steering_.get());
  return std::move(table_);
}

}  // namespace ipoib::helper
