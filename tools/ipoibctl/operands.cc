#include "tools/ipoibctl/operands.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "datapath/base/error.h"
#include "datapath/wire/ip_address.h"
#include "tools/control/keyword.h"

namespace ipoib {
namespace {

using control::find_keyword;
using control::Keywords;
using control::keywords_meant_by;
using Words = std::vector<std::string>;

constexpr std::string_view kSettingChoices = "choose mode, mtu, poll or log-level";

Keywords settings() { return {"mode", "mtu", "poll", "log-level"}; }

Keywords settings_and_dev() {
  Keywords keywords = settings();
  keywords.emplace_back("dev");
  return keywords;
}

bool may_be(const std::string& word, const Keywords& keywords) {
  return !keywords_meant_by(word, keywords).empty();
}

bool has(const Words& words, const std::string& word) {
  return std::ranges::find(words, word) != words.end();
}

// Each name but those like ib0.8001 whose parent is among them.
Words without_children(const Words& names) {
  Words parents = names;
  std::erase_if(parents, [&](const std::string& name) {
    const size_t dot = name.rfind('.');
    return dot != std::string::npos && has(names, name.substr(0, dot)) &&
           name.size() - dot == std::string_view(".8001").size();
  });
  return parents;
}

// The parents themselves may be in other namespaces.
Words parents_in_partition(const Words& names, Pkey pkey) {
  const std::string suffix = fmt::format(".{:04x}", raw(pkey));
  Words parents;
  for (const std::string& name : names) {
    if (name.ends_with(suffix)) parents.push_back(name.substr(0, name.size() - suffix.size()));
  }
  return parents;
}

}  // namespace

Pkey require_pkey(const std::string& text) {
  if (const auto pkey = parse_pkey(text)) return *pkey;
  throw Error(fmt::format("'{}' is not a partition key from 0x0001 to 0xffff, other than 0x8000",
                          printable(text)),
              ExitCode::kUsage);
}

bool Operands::end_with_help() {
  if (words_.empty() || words_.back() != "help") return false;
  return (words_.size() == 1 || !is_dev(words_[words_.size() - 2])) && !is_served("help");
}

void Operands::read_nothing() {
  if (!words_.empty()) refuse_word(words_.front());
}

void Operands::read_any_name() {
  if (words_.size() > 1) {
    if (!is_dev(words_[0]) && !is_served(words_[0]) && (is_served(words_[1]) || is_dev(words_[1])))
      refuse_word(words_[0]);
    if (is_dev(words_[0])) take();
  }
  if (!words_.empty()) request_.name = take();
  read_nothing();
}

void Operands::read_one_name() {
  read_any_name();
  if (!request_.name) choose_only(served());
}

void Operands::read_neigh() {
  const Keywords verbs = {"show|list|lst", "flush", "help"};
  std::string_view verb = "show";
  if (!words_.empty() && may_be(words_[0], verbs) && (words_.size() > 1 || !is_served(words_[0]))) {
    verb = find_keyword(take(), verbs).value();
  }
  request_.command = verb == "help" ? "help" : fmt::format("neigh {}", verb);
  // The kernel gives no interface this name.
  if (verb == "help" || (verb == "flush" && words_ == Words{"all"})) return;
  read_one_name();
}

// Settings come in pairs, so the number of words tells. The rest is to blame the right word.
bool Operands::starts_with_name_to_set() {
  if (words_.empty()) return false;
  const bool is_odd = words_.size() % 2 == 1;
  const bool precedes_setting = words_.size() > 1 && may_be(words_[1], settings());
  return may_be(words_[0], settings_and_dev())
             ? is_odd && (precedes_setting || is_served(words_[0]))
             : is_odd || precedes_setting || is_served(words_[0]);
}

void Operands::read_set() {
  if (starts_with_name_to_set()) request_.name = take();
  std::vector<std::string_view> given;
  while (!words_.empty()) {
    const std::string word = take();
    const auto keyword = find_keyword(word, settings_and_dev());
    if (!keyword)
      refuse(fmt::format("there is no setting '{}'; {}", printable(word), kSettingChoices));
    if (words_.empty()) refuse(fmt::format("{} needs a value", *keyword));
    if (keyword == "dev") {
      if (request_.name) refuse_word(word);
      request_.name = take();
      continue;
    }
    if (std::ranges::count(given, *keyword) > 0) refuse(fmt::format("{} is given twice", *keyword));
    request_.words.emplace_back(given.emplace_back(*keyword));
    request_.words.push_back(take());
  }
  if (given.empty()) {
    const std::string after = request_.name ? " after '" + printable(*request_.name) + "'" : "";
    refuse(fmt::format("a setting is needed{}; {}", after, kSettingChoices));
  }
  if (!request_.name) choose_only(served());
}

// NAME is not checked, since it may be a bond, or an interface that has failed to start.
void Operands::read_doctor() {
  if (words_.size() > 1 && is_dev(words_[0]) && (words_.size() > 2 || !is_peer(words_[1]))) {
    take();
  } else if (!words_.empty() && is_peer(words_[0])) {
    request_.peer = take();
    if (words_.size() > 1 && is_dev(words_[0])) take();
    if (!words_.empty() && is_peer(words_[0])) refuse_word(words_[0]);
  }
  if (!words_.empty()) request_.name = take();
  if (!words_.empty() && !request_.peer) request_.peer = take();
  read_nothing();
}

void Operands::read_up() {
  if (words_.size() > 1 && may_be(words_[0], {"dev"}) && !words_[1].starts_with('-')) take();
  request_.words = std::move(words_);
}

void Operands::read_child() {
  const auto options =
      std::ranges::find_if(words_, [](const std::string& word) { return word.starts_with("--"); });
  request_.words.assign(options, words_.end());
  words_.erase(options, words_.end());

  const std::string word = words_.empty() ? "list" : take();
  const auto verb = find_keyword(word, {"add", "del|delete", "list|show|lst", "help"});
  if (!verb) refuse(fmt::format("'{}' is not add, del or list", printable(word)));
  request_.command = verb == "help" || end_with_help() ? "help" : fmt::format("child {}", *verb);
  if (request_.command == "help") return;
  if (verb != "add" && !request_.words.empty()) refuse_word(request_.words.front());
  if (verb == "list") return read_any_name();

  read_child_and_key();
  if (request_.child_netns && !request_.netns) seek_parent_beside_child();
  if (request_.name) return;
  const Words parents = verb == "del" ? parents_in_partition(served(), request_.pkey) : Words();
  choose_only(parents.empty() ? without_children(served()) : parents);
}

void Operands::read_child_and_key() {
  const auto may_be_key = [](const std::string& word) {
    return !word.empty() && std::isdigit(static_cast<unsigned char>(word[0])) != 0;
  };
  if (words_.size() > 1 && is_dev(words_[0]) && (words_.size() > 2 || !may_be_key(words_[1]))) {
    take();
    request_.name = take();
  } else if (words_.size() > 1 || (words_.size() == 1 && is_served(words_[0]))) {
    request_.name = take();
  }
  if (words_.empty()) refuse("PKEY is required");
  request_.pkey = require_pkey(take());
  read_nothing();
}

// `child add ib0 1 --netns pod` is for the ib0 here, and if there is none, for the pod's.
void Operands::seek_parent_beside_child() {
  if (request_.name ? is_served(*request_.name) : !served().empty()) return;
  request_.netns = request_.child_netns;
  served_.reset();
}

void Operands::read_fabric() {
  if (words_.empty()) refuse("show or set is required");
  const std::string word = take();
  const auto verb = find_keyword(word, {"show", "set", "help"});
  if (!verb) refuse(fmt::format("'{}' is not show or set", printable(word)));
  const bool asks_help = verb == "set" && !words_.empty() && words_.back() == "help";
  request_.command = verb == "help" || asks_help ? "help" : fmt::format("fabric {}", *verb);
  if (request_.command == "help") return;

  if (words_.empty()) refuse("FABRIC is required");
  constexpr std::string_view kPrefix = "soft:";
  const std::string name = take();
  request_.name = name.substr(name.starts_with(kPrefix) ? kPrefix.size() : 0);
  if (verb == "show") return read_nothing();
  if (words_.empty()) refuse(fmt::format("a change is needed after '{}'", printable(name)));
  request_.words = std::move(words_);
}

const Words& Operands::served() {
  if (!served_) served_ = lookup_.served(request_.netns);
  return *served_;
}

bool Operands::is_served(const std::string& word) { return has(served(), word); }

bool Operands::is_dev(const std::string& word) {
  return word == "dev" || (may_be(word, {"dev"}) && !is_served(word));
}

bool Operands::is_peer(const std::string& word) {
  return IpAddress::parse(word) && !lookup_.exists(request_.netns, word) && !is_served(word);
}

std::string Operands::take() {
  std::string word = std::move(words_.front());
  words_.erase(words_.begin());
  return word;
}

void Operands::choose_only(const Words& names) {
  if (names.size() == 1) {
    request_.name = names.front();
    return;
  }
  throw Error(names.empty() ? "NAME is required, and no ipoibd serves this network namespace"
                            : printable(fmt::format("NAME is required, since there are several: {}",
                                                    fmt::join(names, ", "))),
              ExitCode::kUsage);
}

void Operands::refuse(const std::string& problem) const {
  throw Error(fmt::format("{}; see ipoibctl {} --help", problem, request_.topic), ExitCode::kUsage);
}

void Operands::refuse_word(const std::string& word) const {
  refuse(fmt::format("'{}' was not expected", printable(word)));
}

}  // namespace ipoib
