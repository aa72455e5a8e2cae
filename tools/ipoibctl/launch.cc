#include "tools/ipoibctl/launch.h"

#include <unistd.h>

#include <filesystem>

#include "datapath/base/error.h"

namespace ipoib {

void exec_daemon(std::vector<std::string> words) {
  std::error_code ignored;
  const auto beside_us =
      std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename("ipoibd");
  words.insert(words.begin(), "ipoibd");
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  ::execv(beside_us.c_str(), arguments.data());
  ::execvp("ipoibd", arguments.data());
  throw_system_error(errno, "run ipoibd", "install it beside ipoibctl, or on the PATH");
}

void become_daemon(std::vector<std::string> words, const std::optional<std::string>& netns) {
  if (netns) words.insert(words.begin(), {"--netns", *netns});
  words.insert(words.begin(), "--background");
  exec_daemon(words);
}

}  // namespace ipoib
