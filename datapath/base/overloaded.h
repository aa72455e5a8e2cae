// Makes one overloaded function out of several lambdas.
#pragma once

namespace ipoib {

template <typename... Functions>
struct Overloaded : Functions... {
  using Functions::operator()...;
};
template <typename... Functions>
Overloaded(Functions...) -> Overloaded<Functions...>;

}  // namespace ipoib
