// The owner of one memory mapping.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace ipoib {

class Mapping {
 public:
  enum class Access { kRead, kReadWrite };

  Mapping() = default;

  // Zeroed private memory. Throws if there is none.
  static Mapping anonymous(size_t size);
  // Part of a file, shared with other processes. Empty on failure, with errno set.
  static Mapping of_file(int descriptor, size_t offset, size_t size, Access access);

  explicit operator bool() const { return start_ != nullptr; }
  uint8_t* data() const { return start_.get(); }
  std::span<uint8_t> bytes() const { return {start_.get(), start_.get_deleter().size}; }

 private:
  struct Unmap {
    size_t size;
    void operator()(uint8_t* start) const;
  };

  Mapping(void* start, size_t size) : start_(static_cast<uint8_t*>(start), Unmap{size}) {}

  std::unique_ptr<uint8_t, Unmap> start_{nullptr, Unmap{0}};
};

}  // namespace ipoib
