// The base of classes that others refer to by address.
#pragma once

namespace ipoib {

class NonMovable {
 public:
  NonMovable() = default;
  NonMovable(const NonMovable&) = delete;
  NonMovable& operator=(const NonMovable&) = delete;
  virtual ~NonMovable() = default;
};

}  // namespace ipoib
