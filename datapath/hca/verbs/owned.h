// The owner of an object of a C library.
#pragma once

#include <memory>

namespace ipoib::verbs {

template <auto Destroy>
struct DestroyWith {
  template <typename T>
  void operator()(T* object) const {
    Destroy(object);
  }
};

template <typename T, auto Destroy>
using Owned = std::unique_ptr<T, DestroyWith<Destroy>>;

}  // namespace ipoib::verbs
