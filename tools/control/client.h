// ipoibctl's end of the control socket. Failures throw Error.
#pragma once

#include <vector>

#include "tools/control/protocol.h"

namespace ipoib::control {

// For a reply that makes no sense.
[[noreturn]] void throw_other_version(const std::string& name);

// Whether a daemon with that face answers to the name. A TAP is sought in this namespace.
bool is_served(const InterfacePlace& place, Face face);

class Client {
 public:
  // The daemon of one interface in this network namespace.
  static Client connect(const std::string& name);
  // The names of all that have a daemon.
  static std::vector<std::string> interfaces();
  // The same two for other namespaces, where only root's daemons and our own user's count.
  static Client connect_elsewhere(const InterfacePlace& place);
  static std::vector<InterfacePlace> interfaces_elsewhere();

  // One of list_children(). Nothing if it has ended, or is not that user's.
  std::optional<Client> connect_child(const sockaddr_un& address, uid_t owner) const;

  // Returns JSON. A client asks once.
  std::string ask(std::string_view command);
  // The one that came with the reply, if any.
  FileDescriptor take_descriptor() { return std::move(descriptor_); }
  bool hangs_up_within(Duration limit) const;
  // Stops the daemon and its children, and returns when they have ended.
  void stop_daemon();

  // What messages call it.
  const std::string& name() const { return name_; }
  ucred daemon() const { return peer_of(connection_).value(); }

 private:
  Client(std::string name, FileDescriptor connection)
      : name_(std::move(name)), connection_(std::move(connection)) {}

  std::optional<Family> stop_alone();
  void stop_child(const sockaddr_un& address, uid_t owner) const;
  // Empty at the end of the stream.
  std::string receive();

  std::string name_;
  FileDescriptor connection_;
  FileDescriptor descriptor_;
};

}  // namespace ipoib::control
