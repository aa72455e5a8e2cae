#include "tools/ipoibd/config_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <iterator>
#include <sstream>

#include "datapath/base/error.h"
#include "datapath/base/file_descriptor.h"
#include "tools/ipoibd/settings.h"

namespace ipoib {
namespace {

constexpr std::string_view kSection = "IPoIB";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kSpace = " \t\v\f";
constexpr size_t kNowhere = std::string_view::npos;

[[noreturn]] void refuse(std::string_view place, std::string_view message) {
  throw Error(fmt::format("{}: {}", place, message), ExitCode::kUsage);
}

std::string place_of(const std::string& path, size_t line) {
  return fmt::format("{}:{}", printable(path), line);
}

void check_line(std::string_view line, const std::string& place) {
  if (line.find('\0') != kNowhere) {
    refuse(place, "this line has a zero byte; save the file as UTF-8, not as UTF-16");
  }
  if (line.size() > kLongestConfigLine) {
    refuse(place, fmt::format("this line is over {} bytes; shorten it", kLongestConfigLine));
  }
  const size_t opening = line.find_first_of("[#;=");
  const size_t closing = line.find(']');
  if (opening == kNowhere || line[opening] != '[' || closing == kNowhere) {
    return;
  }
  if (line.find_first_not_of(" \t", closing + 1) != line.find_first_of("#;", closing)) {
    refuse(place, "there is text after the section's heading; give it a line of its own");
  }
}

std::vector<std::string_view> lines_of(std::string_view text, const std::string& path) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find_first_of("\r\n")));
    check_line(lines.back(), place_of(path, lines.size()));
    text.remove_prefix(lines.back().size());
    if (text.starts_with('\r')) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
  return lines;
}

struct Entry {
  size_t line = 0;
  std::string section;
  std::string key;
  std::string value;
};

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// A comment starts a line or follows a space, so that a value can hold # and ;.
std::string_view without_comment(std::string_view line) {
  size_t mark = line.find_first_of("#;");
  while (mark != 0 && mark != kNowhere && kSpace.find(line[mark - 1]) == kNowhere) {
    mark = line.find_first_of("#;", mark + 1);
  }
  return line.substr(0, mark);
}

// inih cannot do this: its longest line and its comment marks are fixed when it is compiled.
std::vector<Entry> entries_of(std::string_view text, const std::string& path) {
  std::vector<Entry> entries;
  std::string section;
  size_t number = 0;
  for (std::string_view line : lines_of(text, path)) {
    if (++number == 1 && line.starts_with(kByteOrderMark))
      line.remove_prefix(kByteOrderMark.size());
    line = trimmed(without_comment(line));
    if (line.empty()) continue;
    const bool is_heading = line.starts_with('[');
    const size_t end = line.find_first_of(is_heading ? "]" : "=:");
    if (end == kNowhere) {
      refuse(place_of(path, number),
             fmt::format("this is neither Key=value, nor [{}], nor a # comment", kSection));
    }
    if (is_heading) {
      section = line.substr(1, end - 1);
    } else {
      entries.push_back({number, section, std::string(trimmed(line.substr(0, end))),
                         std::string(trimmed(line.substr(end + 1)))});
    }
  }
  return entries;
}

// So that "pkey", "P_Key" and "--pkey" are alike.
std::string bare(std::string_view name) {
  std::string letters = to_lower_case(name);
  std::erase_if(letters,
                [](char letter) { return letter == '-' || letter == '_' || letter == ' '; });
  return letters;
}

const Setting& setting_of(const Entry& entry, const std::string& place) {
  if (!entry.section.empty() && bare(entry.section) != bare(kSection)) {
    refuse(place, fmt::format("this line is under [{}], and the only section is [{}]",
                              printable(entry.section), kSection));
  }
  std::string remedy = "man ipoib.conf lists them";
  for (const Setting& setting : all_settings()) {
    if (to_lower_case(entry.key) == to_lower_case(setting.key)) return setting;
    if (bare(entry.key) == bare(setting.option) || bare(entry.key) == bare(setting.key)) {
      remedy = fmt::format("write {}=", setting.key);
    }
  }
  refuse(place, fmt::format("there is no key '{}'; {}", printable(entry.key), remedy));
}

Setting::Texts values_of(std::string value, Setting::Form form) {
  if (value.size() > 1 && value.front() == '"' && value.back() == '"') {
    value = value.substr(1, value.size() - 2);
  }
  if (value.empty()) return {};
  if (form == Setting::Form::kValue) return {value};
  if (form != Setting::Form::kList) return {to_lower_case(value)};
  std::ranges::replace(value, ',', ' ');
  std::istringstream words(value);
  return {std::istream_iterator<std::string>(words), {}};
}

}  // namespace

std::string read_config_text(const std::string& path) {
  const std::string place = printable(path);
  // Looked at first, since opening a FIFO waits for a writer, and opening a device may act on it.
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    refuse(place, "this is not a regular file; give --config the path of one");
  }
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  std::string text(kLargestConfigFile + 1, '\0');
  const ssize_t size = file ? ::read(file.get(), text.data(), text.size()) : -1;
  if (size < 0 && is_shortage(errno)) throw_system_error(errno, "read " + place);
  if (size < 0) refuse(place, describe_errno(errno) + "; check its path and its permissions");
  text.resize(static_cast<size_t>(size));
  if (text.size() > kLargestConfigFile) {
    refuse(place, "this is over 64 KiB, so it is no configuration file; check its path");
  }
  return text;
}

std::vector<Assignment> read_config_file(const std::string& path) {
  return parse_config_text(read_config_text(path), path);
}

std::vector<Assignment> parse_config_text(std::string_view text, const std::string& path) {
  std::vector<Assignment> assignments;
  for (const Entry& entry : entries_of(text, path)) {
    const std::string place = place_of(path, entry.line);
    const Setting& setting = setting_of(entry, place);
    const auto earlier = std::ranges::find(assignments, &setting, &Assignment::setting);
    if (earlier != assignments.end() && setting.form != Setting::Form::kList) {
      refuse(place, fmt::format("{}= is set at {} too; remove one", setting.key, earlier->place));
    }
    const Setting::Texts values = values_of(entry.value, setting.form);
    if (values.empty()) {
      refuse(place, fmt::format("{}= has no value; give it one, or remove the line", setting.key));
    }
    for (const std::string& value : values) assignments.push_back({&setting, value, place});
  }
  return assignments;
}

std::string to_config_text(const Options& options) {
  std::string text = fmt::format("[{}]\n", kSection);
  for (const Setting& setting : all_settings()) {
    const Setting::Texts values = setting.write(options);
    if (values == setting.write(Options{}) && setting.key != "Mode") continue;
    for (const std::string& value : values) text += fmt::format("{}={}\n", setting.key, value);
  }
  return text;
}

}  // namespace ipoib
