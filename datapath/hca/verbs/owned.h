// The owner of an object of a C library.
#pragma once

#include <memory>

#include "datapath/hca/verbs/failed_calls.h"

namespace ipoib::verbs {

template <auto Destroy>
struct DestroyWith {
  template <typename T>
  void operator()(T* object) const {
    if constexpr (std::is_void_v<decltype(Destroy(object))>) {
      Destroy(object);
    } else {
      checked("the destruction of a verbs object", Destroy(object));
    }
  }
};

template <typename T, auto Destroy>
using Owned = std::unique_ptr<T, DestroyWith<Destroy>>;

}  // namespace ipoib::verbs
