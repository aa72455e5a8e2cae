#include "datapath/hca/soft/shm/fabric_directory.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>
#include <random>
#include <thread>

#include "datapath/base/error.h"
#include "datapath/base/time.h"

namespace ipoib::soft {
namespace {

struct Contents {
  // These two keep their places in every layout.
  uint64_t layout;
  // Grows as processes arrive, and so gives each its incarnation. kClosed once the last has left.
  std::atomic<uint64_t> arrivals;

  Subnet subnet;
};

// "IPoIB" and a version, which changes with Subnet, FrameHeader or the lanes.
constexpr uint64_t kLayout = 0x49506f4942'000002;
constexpr uint64_t kClosed = 0;
constexpr const char* kContentsFile = "subnet";
constexpr const char* kHealthFile = "health";
constexpr int kAttempts = 200;

// Which byte of the contents file each lock is on. The file's data has no part in it.
constexpr off_t seat_lock(SeatIndex seat) { return raw(seat); }
constexpr off_t port_lock(PortIndex port) { return 0x10000 + raw(port); }
constexpr off_t cm_lock(PortIndex port) { return 0x20000 + raw(port); }
constexpr off_t key_lock(PortIndex port, uint64_t key) {
  return static_cast<off_t>(hash_combine(hash_combine(0, key), raw(port)) >> 3U | uint64_t{1}
                                                                                      << 61U);
}

struct flock describe_lock(short type, off_t start, off_t length) {
  struct flock lock{};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = start;
  lock.l_len = length;
  return lock;
}

bool try_lock(const FileDescriptor& file, short type, off_t byte) {
  const struct flock lock = describe_lock(type, byte, 1);
  return ::fcntl(file.get(), F_OFD_SETLK, &lock) == 0;
}

bool locked_by_others(const FileDescriptor& file, off_t start, off_t length = 1) {
  struct flock lock = describe_lock(F_WRLCK, start, length);
  return ::fcntl(file.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

// Unlinks through the descriptor, so that a process which resumes after a long stop cannot touch
// a newer fabric of the same name. rmdir() cannot either, since that one is never empty.
void remove_directory(int directory, const std::string& path) {
  if (DIR* listing = ::fdopendir(::openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC))) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the stream is this call's own.
    while (const dirent* entry = ::readdir(listing)) ::unlinkat(directory, entry->d_name, 0);
    ::closedir(listing);
  }
  // A process that failed for lack of descriptors cannot list the directory.
  for (const char* name : {kContentsFile, kHealthFile}) ::unlinkat(directory, name, 0);
  ::rmdir(path.c_str());
}

FileDescriptor open_directory(const std::string& path) {
  return FileDescriptor(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

// Empty if there is none.
FileDescriptor open_private_directory(const std::string& path) {
  FileDescriptor directory = open_directory(path);
  if (!directory && errno == ENOENT) return directory;
  if (!directory) {
    throw_system_error(errno, "open " + path, "remove it, or choose another fabric name");
  }
  struct stat status{};
  if (::fstat(directory.get(), &status) != 0 || status.st_uid != ::geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    throw Error(fmt::format(
        "{} is not private to this user; remove it, or choose another fabric name", path));
  }
  return directory;
}

// Empty if there is none.
FileDescriptor open_contents(const FileDescriptor& directory, const std::string& path) {
  FileDescriptor file(::openat(directory.get(), kContentsFile, O_RDWR | O_CLOEXEC));
  if (!file && errno != ENOENT) throw_system_error(errno, "open " + path);
  return file;
}

// Empty if there is no file, or it has another layout and nobody is using it.
Mapping map_contents(const FileDescriptor& file, const std::string& path) {
  if (!file) return {};
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) throw_system_error(errno, "open " + path);

  uint64_t layout = 0;
  if (::pread(file.get(), &layout, sizeof layout, 0) != sizeof layout || layout != kLayout ||
      status.st_size != sizeof(Contents)) {
    if (!locked_by_others(file, 0, kMaxSeats)) return {};
    throw Error(fmt::format(
        "the soft fabric at {} is in use by another version of this program; stop its daemons, or "
        "choose another fabric name",
        path));
  }
  Mapping mapping = Mapping::of_file(file.get(), 0, sizeof(Contents), Mapping::Access::kReadWrite);
  if (!mapping) throw_system_error(errno, "map " + path);
  return mapping;
}

// Whoever needs it first makes it, since all zeros is a valid start.
Mapping map_health(const FileDescriptor& directory, const std::string& path) {
  const FileDescriptor file(
      ::openat(directory.get(), kHealthFile, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  Mapping mapping;
  if (file && ::fallocate(file.get(), 0, 0, sizeof(FabricHealth)) == 0) {
    mapping = Mapping::of_file(file.get(), 0, sizeof(FabricHealth), Mapping::Access::kReadWrite);
  }
  const int error = errno;
  if (!mapping) throw_system_error(error, "open " + path, shortage_remedy(error));
  return mapping;
}

FabricHealth& health_of(const Mapping& mapping) {
  return *reinterpret_cast<FabricHealth*>(mapping.data());
}

Contents& contents_of(const Mapping& mapping) {
  return *reinterpret_cast<Contents*>(mapping.data());
}

void check_name(const std::string& name) {
  if (is_fabric_name(name)) return;
  throw Error(fmt::format("'{}' cannot name a soft fabric; use 1 to 64 letters, digits, dots, "
                          "dashes and underscores",
                          printable(name)),
              ExitCode::kUsage);
}

}  // namespace

bool is_fabric_name(std::string_view name) {
  return !name.empty() && name.size() <= 64 && std::ranges::all_of(name, [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '.' ||
           letter == '-' || letter == '_';
  });
}

std::string fabric_path(std::string_view name) {
  return fmt::format("{}/ipoib-{}-{}", kSharedMemory, ::geteuid(), name);
}

std::string FabricDirectory::lanes_file(SeatIndex seat) {
  return fmt::format("{}.lanes", raw(seat));
}

std::string FabricDirectory::doorbell_file(SeatIndex seat) {
  return fmt::format("{}.bell", raw(seat));
}

FabricDirectory::FabricDirectory(const std::string& name, Guid guid, FreeSeat choice)
    : path_(fabric_path(name)), choice_(choice) {
  check_name(name);
  if (guid == Guid{}) throw Error("a port's GUID cannot be zero", ExitCode::kUsage);
  for (int attempt = 1; !enter(); ++attempt) {
    if (attempt == kAttempts) {
      throw Error(fmt::format("cannot enter the soft fabric at {}; remove that directory", path_));
    }
  }
  try {
    health_ = map_health(directory_, path_);
    take_port(guid);
  } catch (...) {
    leave();
    throw;
  }
}

FabricDirectory::~FabricDirectory() { leave(); }

Subnet& FabricDirectory::subnet() const { return contents_of(mapping_).subnet; }

FabricHealth& FabricDirectory::health() const { return health_of(health_); }

// False if the directory was missing or on its way out. The next attempt will do better.
bool FabricDirectory::enter() {
  directory_ = open_private_directory(path_);
  if (!directory_) {
    create();
    return false;
  }
  file_ = open_contents(directory_, path_);
  mapping_ = map_contents(file_, path_);
  if (mapping_ && take_seat()) return true;
  remove();
  return false;
}

// The fabric is built aside and renamed into place, so nobody sees half of one.
void FabricDirectory::create() const {
  std::string draft_path = path_ + "+XXXXXX";
  if (::mkdtemp(draft_path.data()) == nullptr) {
    throw_system_error(errno, "create " + path_, "the soft fabric needs a writable /dev/shm");
  }
  const FileDescriptor draft = open_directory(draft_path);
  const FileDescriptor file(
      ::openat(draft.get(), kContentsFile, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const std::array<uint64_t, 2> start = {kLayout, uint64_t{std::random_device()()} + 1};
  // Touching a page that tmpfs cannot supply is fatal, so pages are always reserved first.
  const size_t dense = offsetof(Contents, subnet) + offsetof(Subnet, memberships);
  const bool built = file && ::ftruncate(file.get(), sizeof(Contents)) == 0 &&
                     ::fallocate(file.get(), 0, 0, dense) == 0 &&
                     ::pwrite(file.get(), start.data(), sizeof start, 0) == sizeof start;
  const int error = errno;
  if (built && ::rename(draft_path.c_str(), path_.c_str()) == 0) return;
  remove_directory(draft.get(), draft_path);
  if (!built) throw_system_error(error, "create " + path_, shortage_remedy(error));
}

// The lock comes before the count. A leaver reads the count before it tests the locks, so it
// either sees our lock or fails to close the fabric.
bool FabricDirectory::take_seat() {
  const bool ascends = choice_ == FreeSeat::kFirst;
  uint16_t index = ascends ? 0 : kMaxSeats - 1;
  while (!try_lock(file_, F_WRLCK, seat_lock(SeatIndex{index}))) {
    if (ascends ? ++index == kMaxSeats : index-- == 0) {
      throw Error(fmt::format("the soft fabric at {} is full, with {} interfaces; stop one", path_,
                              kMaxSeats));
    }
  }
  uint64_t arrivals = contents_of(mapping_).arrivals;
  while (arrivals != kClosed &&
         !contents_of(mapping_).arrivals.compare_exchange_weak(arrivals, arrivals + 1)) {
  }
  seat_ = {.index = SeatIndex{index}, .incarnation = arrivals};
  if (arrivals == kClosed) return false;
  // A process that was killed here left its name on the seat.
  subnet().vacate(seat_.index);
  return true;
}

void FabricDirectory::take_port(Guid guid) {
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto port = subnet().claim_port(guid);
    if (!port) {
      recycle_port(guid);
      continue;
    }
    const auto& row = subnet().memberships[raw(*port)];
    const off_t row_at = reinterpret_cast<const uint8_t*>(&row) - mapping_.data();
    if (::fallocate(file_.get(), 0, row_at, sizeof row) != 0) {
      const int error = errno;
      throw_system_error(error, "add a port to " + path_, shortage_remedy(error));
    }
    if (try_lock(file_, F_WRLCK, port_lock(*port))) subnet().reset_port(*port);
    if (try_lock(file_, F_RDLCK, port_lock(*port)) && subnet()[*port].guid == raw(guid)) {
      seat_.port = *port;
      return;
    }
    try_lock(file_, F_UNLCK, port_lock(*port));
    std::this_thread::sleep_for(5ms);
  }
  throw Error(fmt::format("port {} of the soft fabric at {} is busy; choose another with --guid",
                          to_string(guid), path_));
}

// A GUID keeps its LID for as long as there are fresh ones to give.
void FabricDirectory::recycle_port(Guid guid) {
  for (uint16_t index = 0; index < kMaxPorts; ++index) {
    const PortIndex port{index};
    if (!try_lock(file_, F_WRLCK, port_lock(port))) continue;
    subnet().reassign_port(port, guid);
    try_lock(file_, F_UNLCK, port_lock(port));
    return;
  }
}

void FabricDirectory::leave() {
  subnet().vacate(seat_.index);
  ::unlinkat(directory_.get(), lanes_file(seat_.index).c_str(), 0);
  ::unlinkat(directory_.get(), doorbell_file(seat_.index).c_str(), 0);
  try_lock(file_, F_UNLCK, seat_lock(seat_.index));

  uint64_t arrivals = contents_of(mapping_).arrivals;
  if (!locked_by_others(file_, 0, kMaxSeats) &&
      contents_of(mapping_).arrivals.compare_exchange_strong(arrivals, kClosed)) {
    remove();
  }
}

void FabricDirectory::remove() const { remove_directory(directory_.get(), path_); }

bool FabricDirectory::is_alive(SeatIndex seat) const {
  return seat == seat_.index || locked_by_others(file_, seat_lock(seat));
}

bool FabricDirectory::is_in_use(PortIndex port) const {
  return port == seat_.port || locked_by_others(file_, port_lock(port));
}

bool FabricDirectory::claim_cm() { return try_lock(file_, F_WRLCK, cm_lock(seat_.port)); }

void FabricDirectory::hold(uint64_t key) { try_lock(file_, F_RDLCK, key_lock(seat_.port, key)); }

bool FabricDirectory::release(uint64_t key) {
  try_lock(file_, F_UNLCK, key_lock(seat_.port, key));
  return !locked_by_others(file_, key_lock(seat_.port, key));
}

FabricVisit::FabricVisit(const std::string& name) {
  check_name(name);
  const std::string path = fabric_path(name);
  directory_ = open_private_directory(path);
  if (directory_) file_ = open_contents(directory_, path);
  mapping_ = map_contents(file_, path);
  if (!mapping_ || !locked_by_others(file_, 0, kMaxSeats)) {
    throw Error(fmt::format(
        "user {} has no daemon on a soft fabric called {}; start one with --hca soft:{}, or run "
        "this as the user who did",
        ::geteuid(), name, name));
  }
  health_ = map_health(directory_, path);
}

const FabricHealth& FabricVisit::health() const { return health_of(health_); }

Subnet& FabricVisit::subnet() const { return contents_of(mapping_).subnet; }

std::vector<Seat> FabricVisit::seats() const {
  std::vector<Seat> taken;
  for (uint16_t index = 0; index < kMaxSeats; ++index) {
    const SeatIndex seat{index};
    const auto port = subnet().port_of(seat);
    if (!port || !locked_by_others(file_, seat_lock(seat))) continue;
    taken.push_back({seat, *port, subnet()[seat].incarnation});
  }
  return taken;
}

void FabricVisit::wake_all() const {
  for (const Seat& seat : seats()) {
    // Open for reading too, so that a process which has just died raises no SIGPIPE.
    const FileDescriptor doorbell(::openat(directory_.get(),
                                           FabricDirectory::doorbell_file(seat.index).c_str(),
                                           O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
    const bool has_rung = doorbell && ::write(doorbell.get(), &kNoSeat, sizeof kNoSeat) > 0;
    // Its process has just left, or the doorbell is full and so rings already.
    if (!has_rung && errno != ENOENT && errno != EAGAIN) {
      throw_system_error(errno, "wake the fabric's daemons");
    }
  }
}

}  // namespace ipoib::soft
