#include "datapath/base/mapping.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <cerrno>

#include "datapath/base/error.h"

namespace ipoib {

Mapping Mapping::anonymous(size_t size) {
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    throw_system_error(errno, fmt::format("allocate {} KiB of buffers", size / 1024),
                       "free some memory or choose shorter queues");
  }
  return {start, size};
}

Mapping Mapping::of_file(int descriptor, size_t offset, size_t size, Access access) {
  const int protection = access == Access::kRead ? PROT_READ : PROT_READ | PROT_WRITE;
  void* start =
      ::mmap(nullptr, size, protection, MAP_SHARED, descriptor, static_cast<off_t>(offset));
  return start == MAP_FAILED ? Mapping() : Mapping(start, size);
}

void Mapping::Unmap::operator()(uint8_t* start) const { ::munmap(start, size); }

}  // namespace ipoib
