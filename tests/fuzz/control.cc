// Requests to a live control server, replies, what the daemon sends its helper, and the small
// parsers of options and /proc.
#include <filesystem>
#include <sstream>

#include "netif/host/tap/helper_protocol.h"
#include "netif/host/tap/memberships.h"
#include "tests/fuzz/target.h"
#include "tools/control/server.h"

namespace ipoib::fuzz {
namespace {

using control::Reply;

enum Action : uint8_t { kParse, kSend, kHangUp, kPause, kActions };

// The low bits of the options choose a client.
constexpr size_t kClients = 4;
constexpr uint8_t kRepeat = 0x80;

void check_pkey(const std::string& text) {
  std::optional<Pkey> pkey;
  try {
    pkey = parse_pkey(text);
  } catch (const Error&) {
    require(text.starts_with('0') && text.find_first_not_of("0123456789") == std::string::npos,
            "only digits after a leading zero are ambiguous");
  }
  require(!pkey || (may_communicate(*pkey, *pkey) && parse_pkey(to_string(*pkey)) == pkey),
          "a P_Key is a full member's, and survives printing");
}

template <typename Message>
void check_message(const std::string& bytes) {
  std::optional<Message> message;
  try {
    message = codec::decode<Message>(bytes);
  } catch (const Error&) {
    return;
  }
  require(codec::encode(*message) == bytes, "a message to the helper has one encoding");
}

void check_parsers(const std::string& text) {
  check_message<helper::Request>(text);
  check_message<helper::Command>(text);
  if (const auto reply = Reply::parse(text)) {
    require(reply->encode() == text && reply->status <= 2, "a reply is read as it was written");
  }
  if (const auto family = control::parse_family(text)) {
    require(control::parse_family(to_string(*family)) == family, "a family survives printing");
  }
  if (const auto guid = parse_guid(text)) {
    require(raw(*guid) != 0 && parse_guid(to_string(*guid)) == guid, "a GUID survives printing");
  }
  check_pkey(text);
  if (const auto prefix = IpPrefix::parse(text)) {
    const auto again = IpPrefix::parse(to_string(*prefix));
    require(again && again->address == prefix->address && again->length == prefix->length &&
                prefix->length <= 8 * prefix->address.bytes().size(),
            "a prefix fits its address, and survives printing");
  }
  for (const auto parse : {parse_igmp, parse_igmp6}) {
    std::istringstream lines(text);
    require(std::ranges::all_of(parse(lines, 2), &IpAddress::is_multicast),
            "only groups are taken for groups");
  }
  require(std::ranges::all_of(printable(text), [](char c) { return c >= ' ' && c <= '~'; }),
          "no text can steer a terminal");
}

// The server's socket is in here, where no daemon's is.
class PrivateDirectory {
 public:
  PrivateDirectory() {
    require(::mkdtemp(path_.data()) != nullptr, "a temporary directory can be made");
    ::setenv("IPOIB_RUNTIME_DIR", path_.c_str(), 1);
  }
  ~PrivateDirectory() { ::rmdir(path_.c_str()); }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "ipoib-fuzz-XXXXXX";
};

// It echoes a command, at great length for one that starts with '*', and refuses a '!'.
std::string handle(std::string_view command, bool /*may_change*/) {
  if (command.starts_with('!')) throw Error(printable(command));
  return std::string(command) + std::string(command.starts_with('*') ? 500'000 : 0, '*');
}

std::string reply_due(const std::string& request) {
  const size_t end = request.find('\n');
  if (std::min(end, request.size()) >= control::kLongestRequest) {
    return "1 the request is too long\n";
  }
  if (end == std::string::npos) return {};
  const std::string command = request.substr(0, end);
  return (command.starts_with('!') ? "2 " + printable(command) : "0 " + handle(command, true)) +
         '\n';
}

class Session {
 public:
  Session() { server_.follow(place_); }

  void send(size_t index, const std::string& text) {
    Client& client = clients_.at(index);
    if (!client.connection) client.connection = dial();
    const ssize_t sent = ::send(client.connection.get(), text.data(), text.size(), MSG_NOSIGNAL);
    client.sent.append(text, 0, static_cast<size_t>(std::max<ssize_t>(sent, 0)));
    serve();
  }

  void hang_up(size_t index) { clients_.at(index) = {}; }

  void outstay() {
    serve();
    now_ += control::kExchangeLimit;
    serve();
    require(server_.next_deadline() == kNever, "no client outstays its time");
    clients_ = {};
  }

  void check_replies() {
    for (const Client& client : clients_) {
      if (!client.connection) continue;
      std::string reply;
      std::array<char, 65536> buffer;
      for (ssize_t size = 1; size > 0;) {
        serve();
        size = ::recv(client.connection.get(), buffer.data(), buffer.size(), 0);
        reply.append(buffer.data(), static_cast<size_t>(std::max<ssize_t>(size, 0)));
      }
      require(reply == reply_due(client.sent), "each whole request gets its own reply, once");
    }
  }

 private:
  struct Client {
    FileDescriptor connection;
    std::string sent;
  };

  FileDescriptor dial() const {
    const sockaddr_un address = control::socket_address(::geteuid(), place_);
    FileDescriptor connection(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
    require(::connect(connection.get(), reinterpret_cast<const sockaddr*>(&address),
                      sizeof address) == 0,
            "the server listens");
    return connection;
  }

  // One turn accepts a client, and the next hears it.
  void serve() {
    server_.poll(now_);
    server_.poll(now_);
  }

  InterfacePlace place_{"fuzz", 1};
  control::Server server_{handle};
  std::array<Client, kClients> clients_;
  TimePoint now_{1h};
};

Step saying(Action action, uint8_t options, std::string_view text) {
  return {action, options, {text.begin(), text.end()}};
}

}  // namespace

void play(const Script& script) {
  static const PrivateDirectory directory;
  std::optional<Session> session;
  for (const Step& step : script) {
    std::string text(step.bytes.begin(), step.bytes.end());
    const auto action = step.action % kActions;
    if (action == kParse) {
      check_parsers(text);
      continue;
    }
    if (!session) session.emplace();
    if (step.has(kRepeat)) text.insert(0, control::kLongestRequest - 8, 'x');
    if (action == kSend) session->send(step.options % kClients, text);
    if (action == kHangUp) session->hang_up(step.options % kClients);
    if (action == kPause) session->outstay();
  }
  if (session) session->check_replies();
}

std::vector<Script> seeds() {
  std::vector<Script> scripts{
      {saying(kSend, 0, "sh"), saying(kSend, 1, "!down\n"), saying(kSend, 0, "ow\nstats\n")},
      {saying(kSend, 0, "*\n"), saying(kSend, kRepeat | 1, "1234567\n"), {kHangUp, 1}},
      {saying(kSend, kRepeat, "12345678\n"), {kPause}, saying(kSend, 0, "\n")}};
  for (const std::string_view text :
       {"0 {}", "2 no", "0x0002c90300001895", "0002:c903:0000:1895", "0x8001", "32769",
        "10.0.0.1/32", "fd00::1/128", "2\tib0 : 1 V3\n\t\t\t\t010000E0 1 0:00000000\t\t0\n",
        "2 ib0 ff020000000000000000000000000001 1 0000000C 0\n"}) {
    scripts.push_back({saying(kParse, 0, text)});
  }
  const std::vector addresses{*IpPrefix::parse("192.0.2.1/24"), *IpPrefix::parse("fd00::1/64")};
  for (const std::string& message :
       {codec::encode<helper::Request>(helper::Adopt{addresses, 3}),
        codec::encode<helper::Command>(helper::Settings{true, "80:00", 2044, 1})}) {
    scripts.push_back({saying(kParse, 0, message)});
  }
  return scripts;
}

}  // namespace ipoib::fuzz
