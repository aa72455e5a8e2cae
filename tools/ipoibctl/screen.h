// The terminal, while `top` redraws it. It is given back as it was, also at SIGINT and SIGTERM.
#pragma once

#include <string_view>

#include "datapath/base/time.h"

namespace ipoib {

class Screen {
 public:
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  // Long lines wrap, and those that would scroll the screen are left out.
  void draw(std::string_view lines) const;
  // False as soon as the user presses q.
  bool wait_until(TimePoint end) const;

 private:
  bool has_keyboard_;
};

}  // namespace ipoib
