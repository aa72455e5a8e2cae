// One process's place in a soft fabric's directory: its seat, its port, and the shared Subnet.
//
// No process ever waits for another. Open file description locks are only tried or tested, to
// show who is alive; the kernel drops them when their holder dies.
#pragma once

#include <string>

#include "datapath/base/file_descriptor.h"
#include "datapath/base/mapping.h"
#include "datapath/hca/soft/discards.h"
#include "datapath/hca/soft/shm/shortage.h"
#include "datapath/hca/soft/subnet.h"

namespace ipoib::soft {

inline constexpr const char* kSharedMemory = "/dev/shm";
// A doorbell is told which seat rang it. A caller that has no lanes writes this.
inline constexpr SeatIndex kNoSeat{kMaxSeats};

// What the fabric's processes report of their losses. No traffic depends on it.
struct FabricHealth {
  std::array<ShortageFlag, kMaxSeats> shortages;
  // Last, so that a new cause moves nothing.
  Discards discards;
};

// 1 to 64 letters, digits, dots, dashes and underscores.
bool is_fabric_name(std::string_view name);
// Where this user's fabric of that name keeps its files.
std::string fabric_path(std::string_view name);

class FabricDirectory {
 public:
  // The last is for a brief stay, which leaves the others' order as it is.
  enum class FreeSeat { kFirst, kLast };

  // Creates the fabric if need be. The seat is ours, but empty until Subnet::occupy().
  FabricDirectory(const std::string& name, Guid guid, FreeSeat choice = FreeSeat::kFirst);
  FabricDirectory(const FabricDirectory&) = delete;
  FabricDirectory& operator=(const FabricDirectory&) = delete;
  // The last process to leave removes the directory.
  ~FabricDirectory();

  int descriptor() const { return directory_.get(); }
  const std::string& path() const { return path_; }
  Subnet& subnet() const;
  FabricHealth& health() const;
  const Seat& seat() const { return seat_; }

  static std::string lanes_file(SeatIndex seat);
  static std::string doorbell_file(SeatIndex seat);

  bool is_alive(SeatIndex seat) const;
  bool is_in_use(PortIndex port) const;
  bool claim_cm();
  void hold(uint64_t key);
  bool release(uint64_t key);

 private:
  bool enter();
  void create() const;
  bool take_seat();
  void take_port(Guid guid);
  void recycle_port(Guid guid);
  void leave();
  void remove() const;

  std::string path_;
  FreeSeat choice_;
  FileDescriptor directory_;
  FileDescriptor file_;
  Mapping mapping_;
  Mapping health_;
  Seat seat_;
};

// A look at a running fabric from outside. It takes no seat, port or lock, so the fabric neither
// notices it nor waits for it.
class FabricVisit {
 public:
  // Throws Error unless this user has a fabric of that name, with a live process on it.
  explicit FabricVisit(const std::string& name);

  Subnet& subnet() const;
  const FabricHealth& health() const;
  // The seats of live processes, and their ports.
  std::vector<Seat> seats() const;
  // Makes each sleeping process look at the subnet again.
  void wake_all() const;

 private:
  FileDescriptor directory_;
  FileDescriptor file_;
  Mapping mapping_;
  Mapping health_;
};

}  // namespace ipoib::soft
