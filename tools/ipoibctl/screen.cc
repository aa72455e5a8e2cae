#include "tools/ipoibctl/screen.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <climits>
#include <csignal>

#include "datapath/os/poller.h"
#include "tools/ipoibctl/terminal.h"

namespace ipoib {
namespace {

// Global, for the signal handler.
termios keyboard_before;

void restore_keyboard() { ::tcsetattr(STDIN_FILENO, TCSANOW, &keyboard_before); }

void read_key_by_key() {
  termios key_by_key = keyboard_before;
  key_by_key.c_lflag &= ~tcflag_t{ICANON | ECHO};
  ::tcsetattr(STDIN_FILENO, TCSANOW, &key_by_key);
}

// In the background, touching the keyboard would stop us.
bool is_in_foreground() { return ::tcgetpgrp(STDIN_FILENO) == ::getpgrp(); }

}  // namespace

Screen::Screen()
    : has_keyboard_(is_in_foreground() && ::tcgetattr(STDIN_FILENO, &keyboard_before) == 0) {
  if (!has_keyboard_) return;
  for (const int number : {SIGINT, SIGTERM, SIGQUIT}) {
    std::signal(number, [](int /*number*/) {
      restore_keyboard();
      ::_exit(0);
    });
  }
  // The shell has had the terminal meanwhile.
  std::signal(SIGCONT, [](int /*number*/) { read_key_by_key(); });
  read_key_by_key();
}

Screen::~Screen() {
  if (has_keyboard_) restore_keyboard();
}

void Screen::draw(std::string_view lines) const {
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0 || size.ws_col == 0) {
    size.ws_row = size.ws_col = USHRT_MAX;
  }
  // Home, then each line over the old one, so that nothing flickers.
  std::string text = "\x1b[H";
  for (size_t rows = 0; !lines.empty();) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    rows += std::max<size_t>((width_of(line) + size.ws_col - 1) / size.ws_col, 1);
    if (rows >= size.ws_row) break;
    // Erasing from a row's last column would take the character there too.
    const bool fills_row = !line.empty() && width_of(line) % size.ws_col == 0;
    text.append(line) += fills_row ? "\n" : "\x1b[K\n";
    lines.remove_prefix(std::min(lines.size(), line.size() + 1));
  }
  print(text + "\x1b[J");
}

bool Screen::wait_until(TimePoint end) const {
  for (TimePoint now = clock_now(); now < end; now = clock_now()) {
    pollfd keyboard{has_keyboard_ ? STDIN_FILENO : -1, POLLIN, 0};
    if (::poll(&keyboard, 1, static_cast<int>((end - now) / 1ms) + 1) <= 0) continue;
    char key = 0;
    if (::read(STDIN_FILENO, &key, 1) != 1 || key == 'q') return false;
  }
  return true;
}

}  // namespace ipoib
