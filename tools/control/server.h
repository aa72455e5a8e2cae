// The daemon's end of the control socket. It never waits for a client.
#pragma once

#include <functional>
#include <map>

#include "datapath/os/poller.h"
#include "tools/control/listener.h"
#include "tools/control/name_lock.h"
#include "tools/control/protocol.h"

namespace ipoib::control {

struct Answer {
  Answer(std::string text) : json(std::move(text)) {}
  Answer(std::string text, int passed, std::shared_ptr<void> held)
      : json(std::move(text)), descriptor(passed), lease(std::move(held)) {}

  std::string json;
  // The client gets a copy. It must stay open as long as the lease.
  int descriptor = -1;
  // Kept until the client hangs up, for which it then has no time limit.
  std::shared_ptr<void> lease;
};

class NameTaken : public Error {
 public:
  using Error::Error;
};

class Server {
 public:
  // At the limit, the oldest client makes way, and one that may only read before any other.
  static constexpr size_t kMaxClients = 64;
  // The limit is lower while a new client's descriptor is among the last that the process may have.
  static constexpr size_t kMaxClientsWhenShort = 4;
  static constexpr unsigned kLastDescriptors = 64;
  // In a shortage: how long a client has to be done, and how long a new one waits to be accepted.
  static constexpr Duration kShortagePause = 100ms;
  // Clients that may only read have, between them, one part in this many of the daemon's time. They
  // may use up a second's part at once. Past that their requests wait, oldest first.
  static constexpr int kReadersShare = 20;

  // `may_change` is true for root and for the daemon's own user. It may throw Error.
  using Handler = std::function<Answer(std::string_view command, bool may_change)>;

  explicit Server(Handler handler) : handler_(std::move(handler)) {}
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // Listens under the interface's present name, and no longer under any earlier one. Throws unless
  // the runtime directory is, or can be made, ours alone to write, and NameTaken if the first name
  // is.
  void follow(const InterfacePlace& place, Face face = Face::kTap);
  // Listens as a child of that family too.
  void join(Family family);
  // Clients stay connected until the server is destroyed.
  void stop_listening();
  // The process is short of descriptors or memory, so clients that hold no lease must be quick.
  void note_shortage(TimePoint now);

  int descriptor() const { return poller_.descriptor(); }
  // Call it when descriptor() is readable, or the deadline has come.
  void poll(TimePoint now);
  TimePoint next_deadline() const;

 private:
  struct Client {
    FileDescriptor connection;
    bool may_change = false;
    TimePoint deadline{};
    std::string request{};
    bool has_asked = false;
    bool is_answered = false;
    // Freed once it is sent, since a client may stay long after.
    std::string reply{};
    size_t sent = 0;
    int descriptor = -1;
    std::shared_ptr<void> lease{};
  };

  void claim_name(const InterfacePlace& place, Face face);
  void listen(std::optional<Listener>& listener, const sockaddr_un& address);
  void watch_listeners(uint32_t events) const;
  void accept(const std::optional<Listener>& listener, TimePoint now);
  void admit(FileDescriptor connection, TimePoint now);
  // False once the client has gone.
  bool serve(Client& client);
  void serve_waiting_readers();
  Reply answer(Client& client) const;

  Handler handler_;
  Poller poller_;
  TimePoint polled_at_{};
  InterfacePlace place_;
  std::optional<NameLock> name_lock_;
  std::optional<Listener> listener_;
  std::optional<Listener> child_listener_;
  // Oldest first.
  std::map<uint64_t, Client> clients_;
  uint64_t clients_accepted_ = 0;
  // Set while the listeners are not watched.
  Timer resume_timer_;
  TimePoint readers_may_ask_at_{};
  // Set while a reader waits.
  Timer readers_timer_;
};

}  // namespace ipoib::control
