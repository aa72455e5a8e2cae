#include "tools/ipoibctl/targets.h"

#include <fmt/format.h>

#include "datapath/base/error.h"
#include "tools/control/client.h"
#include "tools/ipoibctl/namespaces.h"

namespace ipoib {
namespace {

using control::Client;

Client connect(const Target& target) {
  return target.namespace_inode == 0
             ? Client::connect(target.name)
             : Client::connect_elsewhere({target.name, target.namespace_inode});
}

}  // namespace

Json Target::ask(std::string_view command) const { return ipoib::ask(connect(*this), command); }

Json Target::ask_rows(std::string_view command) const {
  return ipoib::ask_rows(connect(*this), command);
}

Json Target::label(Json row) const {
  if (netns) row["netns"] = *netns;
  return row;
}

std::vector<Target> list_targets(const Selection& selection) {
  std::vector<Target> targets;
  if (!selection.has_all_namespaces) {
    for (const std::string& name : interfaces_meant_by(selection.name))
      targets.push_back({std::nullopt, 0, name});
    return targets;
  }
  for (const std::string& name : Client::interfaces()) targets.push_back({"", 0, name});
  const NamespaceNames names;
  for (const auto& [name, inode] : Client::interfaces_elsewhere()) {
    targets.push_back({names.name_or_inode(inode), inode, name});
  }
  std::erase_if(targets, [&](const Target& target) {
    return selection.name && target.name != *selection.name;
  });
  std::ranges::sort(targets);
  return targets;
}

void check_served(const Selection& selection) {
  if (!selection.name) return;
  if (!selection.has_all_namespaces) {
    Client::connect(*selection.name);
  } else if (list_targets(selection).empty()) {
    throw Error(
        fmt::format("no ipoibd serves '{}' in any network namespace", printable(*selection.name)));
  }
}

void check_answers(const Selection& selection) {
  check_served(selection);
  if (selection.name && !selection.has_all_namespaces) ask(*selection.name, "show");
}

std::exception_ptr visit_each(const std::vector<Target>& targets,
                              const std::function<void(const Target&)>& visit) {
  std::exception_ptr failure;
  for (const Target& target : targets) {
    try {
      try {
        visit(target);
      } catch (const Json::exception&) {
        control::throw_other_version(target.name);
      }
    } catch (const Error&) {
      failure = std::current_exception();
    }
  }
  return failure;
}

}  // namespace ipoib
