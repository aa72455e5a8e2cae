// An interface's ethtool settings. Features' numbers differ between kernels, and their names do
// not. Failures throw Error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ipoib {

class Features {
 public:
  // `socket` is any socket of the interface's namespace.
  Features(int socket, std::string interface);

  // As it was at the start. False for one that this kernel lacks.
  bool is_active(const char* name) const;
  void turn_off(const char* name) const;

 private:
  std::optional<size_t> number_of(const char* name) const;
  void ask(std::vector<uint32_t>& words, const char* action) const;

  int socket_;
  std::string interface_;
  uint32_t count_ = 0;
  // Each is a request's header, and then the array that the kernel fills.
  std::vector<uint32_t> names_;
  std::vector<uint32_t> states_;
};

// With tunnel segmentation off and its variant with a checksum on, Linux queues GSO packets to a
// TAP and then discards them. So this turns the variant off too.
void settle_tunnel_features(int socket, const std::string& interface);

// What ethtool and sysfs show: so many Mbit/s at full duplex, or with 0 neither.
void show_speed(int socket, const std::string& interface, uint32_t speed);

}  // namespace ipoib
