// The words of a command line that are not options: NAME, `dev NAME`, verbs and settings. Any
// keyword may also be an interface's name.
#pragma once

#include "tools/ipoibctl/request.h"

namespace ipoib {

// Each read_ method is one command's grammar. It takes all the words and fills in the request,
// whose command may become "help". Bad usage throws Error.
class Operands {
 public:
  Operands(std::vector<std::string> words, Request& request, const InterfaceLookup& lookup)
      : words_(std::move(words)), request_(request), lookup_(lookup) {}

  // As in `ipoibctl stats help`.
  bool end_with_help();

  void read_nothing();
  // With no NAME, the first is for every interface, and the second for the only one.
  void read_any_name();
  void read_one_name();
  void read_neigh();
  void read_set();
  void read_doctor();
  // These three may have options that are not ours among their words.
  void read_up();
  void read_child();
  void read_fabric();

 private:
  const std::vector<std::string>& served();
  bool is_served(const std::string& word);
  bool is_dev(const std::string& word);
  bool is_peer(const std::string& word);
  bool starts_with_name_to_set();

  std::string take();
  void read_child_and_key();
  void seek_parent_beside_child();
  void choose_only(const std::vector<std::string>& names);

  [[noreturn]] void refuse(const std::string& problem) const;
  [[noreturn]] void refuse_word(const std::string& word) const;

  std::vector<std::string> words_;
  Request& request_;
  const InterfaceLookup& lookup_;
  std::optional<std::vector<std::string>> served_;
};

// Throws Error for bad usage.
Pkey require_pkey(const std::string& text);

}  // namespace ipoib
