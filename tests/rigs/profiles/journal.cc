#include "tests/rigs/profiles/journal.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string>

namespace ipoib::profile {
namespace {

int open_named_by(const char* variable, int flags) {
  const char* path = std::getenv(variable);
  return path != nullptr ? ::open(path, flags | O_CREAT | O_CLOEXEC, 0644) : -1;
}

const int journal = open_named_by("IPOIB_PROFILE_JOURNAL", O_WRONLY | O_APPEND);
const int faults = open_named_by("IPOIB_PROFILE_FAULTS", O_RDONLY);

std::mutex mutex;
std::set<std::string> taken;

}  // namespace

void note(const char* format, ...) {
  if (journal < 0) return;
  const int error = errno;
  char line[256];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  ::dprintf(journal, "%s\n", line);
  errno = error;
}

bool take_fault(const char* name) {
  char names[1024];
  const ssize_t size = faults >= 0 ? ::pread(faults, names, sizeof names, 0) : 0;
  if (size <= 0) return false;
  const std::string lines = '\n' + std::string(names, size);
  if (lines.find('\n' + std::string(name) + '\n') == std::string::npos) return false;
  const std::scoped_lock lock(mutex);
  return taken.insert(name).second;
}

}  // namespace ipoib::profile
