#include "netif/host/dpdk/ethdev.h"

#include <fmt/format.h>
#include <rte_devargs.h>
#include <rte_eth_vhost.h>
#include <rte_ethdev.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "netif/host/dpdk/eal.h"
#include "netif/host/dpdk/secrets.h"

namespace ipoib::dpdk {
namespace {

constexpr uint16_t kDescriptors = 1024;
// Both rings, and a burst of 64 KiB frames each way.
constexpr unsigned kMbufCount = 8191;
constexpr unsigned kMbufCache = 256;
// A further thread's cache, and its bursts.
constexpr unsigned kMbufsPerThread = 768;
// Longer frames are chains.
constexpr size_t kLargestMbuf = 9728;
constexpr size_t kFrameOverhead = RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN + 2 * RTE_VLAN_HLEN;

constexpr uint64_t kSegmentation = RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_TCP_CKSUM |
                                   RTE_ETH_TX_OFFLOAD_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_TSO;

// Virtio 1.2, 5.1.3: GUEST_CSUM, GUEST_TSO4 and GUEST_TSO6; and MTU.
constexpr uint64_t kGuestTakesOffloads = 1U << 1U | 1U << 7U | 1U << 8U;
constexpr uint64_t kGuestHasMtu = 1U << 3U;

std::optional<std::string> argument_of(const std::string& spec, const std::string& key) {
  const size_t at = spec.find(',' + key + '=');
  if (at == std::string::npos) return std::nullopt;
  const size_t start = at + key.size() + 2;
  return spec.substr(start, spec.find(',', start) - start);
}

// A daemon in the background has left its directory by now.
void require_absolute(const std::optional<std::string>& path) {
  if (!path || path->starts_with('/')) return;
  throw Error(fmt::format("give the socket '{}' by its full path", printable(*path)),
              ExitCode::kUsage);
}

// vhost removes whatever stands where it is to listen. That is right only for a dead socket.
void require_vacant(const std::string& path) {
  struct stat found{};
  if (::lstat(path.c_str(), &found) != 0) return;
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  // Of the wrong type, so that a listener is found and not disturbed.
  const FileDescriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (S_ISSOCK(found.st_mode) &&
      ::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 &&
      errno == ECONNREFUSED) {
    return;
  }
  throw Error(fmt::format("{} {}; give iface= another path", printable(path),
                          S_ISSOCK(found.st_mode) ? "is in use" : "exists, and is not a socket"));
}

bool is_vhost(const std::string& spec) {
  return spec.starts_with("net_vhost") || spec.starts_with("eth_vhost");
}

void check_socket(const std::string& spec) {
  if (is_vhost(spec)) {
    const auto path = argument_of(spec, "iface");
    require_absolute(path);
    if (path && argument_of(spec, "client").value_or("0") == "0") require_vacant(*path);
  }
  if (argument_of(spec, "socket-abstract") == "no") require_absolute(argument_of(spec, "socket"));
}

// The driver would let a guest have more queues than queues= says, and then read none of those.
std::string with_vhost_defaults(std::string spec) {
  while (const auto queues = argument_of(spec, "queues"))
    spec.erase(spec.find(",queues="), std::string_view(",queues=").size() + queues->size());
  // Otherwise it offers its guests no TSO.
  if (!argument_of(spec, "tso")) spec += ",tso=1";
  return fmt::format("{},queues={}", spec, Ethdev::kMaxGuestQueues);
}

void probe(std::string spec) {
  const std::string action = fmt::format("make the port '{}'", printable_without_secrets(spec));
  check_socket(spec);
  if (is_vhost(spec)) spec = with_vhost_defaults(spec);
  if (const int result = rte_dev_probe(spec.c_str()); result != 0) {
    throw_dpdk_error(-result, action,
                     "check that its driver is installed, and that --vdev is like "
                     "net_memif0,role=server or net_vhost0,iface=PATH",
                     ExitCode::kUsage);
  }
}

uint16_t only_port(const std::string& spec) {
  if (!spec.empty()) probe(spec);
  if (const unsigned count = rte_eth_dev_count_avail(); count != 1) {
    throw Error(fmt::format("--vdev and --eal give {} Ethernet ports; name exactly one", count),
                ExitCode::kUsage);
  }
  const auto id = static_cast<uint16_t>(rte_eth_find_next_owned_by(0, RTE_ETH_DEV_NO_OWNER));
  rte_eth_dev_info info{};
  const bool is_from_eal = spec.empty() && rte_eth_dev_info_get(id, &info) == 0;
  const rte_devargs* given = is_from_eal ? rte_dev_devargs(info.device) : nullptr;
  if (given == nullptr) return id;

  // The EAL has probed it, but vhost listens only once it is configured.
  const std::string own =
      fmt::format("{},{}", given->name, given->args != nullptr ? given->args : "");
  if (is_vhost(own) && rte_dev_remove(info.device) == 0) return only_port(own);
  check_socket(own);
  return id;
}

}  // namespace

Ethdev::Ethdev(const std::string& spec, std::optional<size_t> client_mtu, unsigned threads)
    : id_(only_port(spec)), client_mtu_(client_mtu), news_(threads) {
  try {
    rte_eth_dev_info info{};
    if (const int result = rte_eth_dev_info_get(id_, &info); result != 0) {
      throw_dpdk_error(-result, "examine the port", "check --vdev");
    }
    name_ = printable(rte_dev_name(info.device));
    const std::string_view driver = info.driver_name;
    is_vhost_ = driver == "net_vhost";
    is_memif_ = driver == "net_memif";
    if (threads > 1 && !is_vhost_) {
      throw Error(
          fmt::format("--queues is for net_vhost, and {} is served by one; leave it out", name_),
          ExitCode::kUsage);
    }
    send_mutexes_.resize(is_vhost_ ? kMaxGuestQueues : 1);
    // net_tap segments in software, and loses IPv6 GSO packets.
    can_segment_ = (info.tx_offload_capa & kSegmentation) == kSegmentation && driver != "net_tap";
    if (is_vhost_) segmenter_ = Segmenter::kVhostGuest;
    if (driver.starts_with("net_virtio")) segmenter_ = Segmenter::kVirtioDevice;
    make_pool(info);

    // Only trying shows whether a driver has interrupts.
    if (start(info, true) == 0) {
      has_interrupts_ = interrupt_descriptor(0) >= 0;
    } else if (const int result = start(info, false); result != 0) {
      throw_dpdk_error(-result, "start " + name_,
                       is_memif_ ? "give it role=server and a socket that is not in use, or start "
                                   "its server first, as root or as this user"
                                 : "check its arguments, and --guest-mtu");
    }
  } catch (const Error&) {
    close();
    throw;
  }
  // Frames come from any MAC. A port with no filter may refuse these.
  rte_eth_promiscuous_enable(id_);
  rte_eth_allmulticast_enable(id_);
  listen_for_news(true);
  note_link_change();
  note_queue_changes();
}

Ethdev::~Ethdev() {
  gate_.open();
  listen_for_news(false);
  close();
}

// The pool stays, since a driver's thread may yet return a buffer to it.
void Ethdev::close() const {
  rte_eth_dev_stop(id_);
  rte_eth_dev_close(id_);
}

void Ethdev::make_pool(const rte_eth_dev_info& info) {
  const size_t frame_size = client_mtu_.value_or(kEthernetMtu) + kFrameOverhead;
  const size_t room = std::clamp<size_t>(frame_size, RTE_MBUF_DEFAULT_DATAROOM, kLargestMbuf);
  if (frame_size > room && !is_memif_ &&
      (info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) == 0) {
    throw Error(fmt::format("{} takes no chains of buffers; lower --guest-mtu to {}", name_,
                            kLargestMbuf - kFrameOverhead),
                ExitCode::kUsage);
  }
  const auto count = static_cast<unsigned>(kMbufCount + (news_.size() - 1) * kMbufsPerThread);
  pool_ = rte_pktmbuf_pool_create("ipoibd", count, kMbufCache, 0,
                                  static_cast<uint16_t>(RTE_PKTMBUF_HEADROOM + room),
                                  rte_eth_dev_socket_id(id_));
  if (pool_ == nullptr) {
    throw_dpdk_error(rte_errno, "make DPDK's buffers", "give it more memory in --eal with -m");
  }
}

int Ethdev::start(const rte_eth_dev_info& info, bool with_interrupt) {
  forget_complaints();
  uint64_t receive_offloads =
      RTE_ETH_RX_OFFLOAD_TCP_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM | RTE_ETH_RX_OFFLOAD_SCATTER;
  // From virtio, these are a sender's GSO packets. Hardware would not give their segment size.
  if (segmenter_ == Segmenter::kVirtioDevice) receive_offloads |= RTE_ETH_RX_OFFLOAD_TCP_LRO;
  rte_eth_conf config{};
  config.rxmode.offloads = info.rx_offload_capa & receive_offloads;
  config.txmode.offloads = info.tx_offload_capa & (kSegmentation | RTE_ETH_TX_OFFLOAD_IPV4_CKSUM);
  // memif admits to standard frames only, and carries any.
  if (!is_memif_) config.rxmode.mtu = static_cast<uint32_t>(client_mtu_.value_or(kEthernetMtu));
  config.intr_conf.rxq = with_interrupt ? 1 : 0;

  uint16_t receive_depth = kDescriptors;
  uint16_t send_depth = kDescriptors;
  const auto socket = static_cast<unsigned>(rte_eth_dev_socket_id(id_));
  int result = rte_eth_dev_configure(id_, queue_count(), queue_count(), &config);
  if (result == 0) result = rte_eth_dev_adjust_nb_rx_tx_desc(id_, &receive_depth, &send_depth);
  for (uint16_t queue = 0; result == 0 && queue < queue_count(); ++queue) {
    result = rte_eth_rx_queue_setup(id_, queue, receive_depth, socket, nullptr, pool_);
    if (result == 0) result = rte_eth_tx_queue_setup(id_, queue, send_depth, socket, nullptr);
  }
  return result == 0 ? rte_eth_dev_start(id_) : result;
}

void Ethdev::listen_for_news(bool listens) {
  const rte_eth_dev_cb_fn tell = [](uint16_t, rte_eth_event_type event, void* port, void*) {
    auto& self = *static_cast<Ethdev*>(port);
    if (event == RTE_ETH_EVENT_INTR_LSC) self.note_link_change();
    if (event == RTE_ETH_EVENT_INTR_LSC && !self.has_link()) self.forget_guest_queues();
    self.note_queue_changes();
    for (const EventFd& news : self.news_) news.signal();
    return 0;
  };
  for (const auto event : {RTE_ETH_EVENT_INTR_LSC, RTE_ETH_EVENT_QUEUE_STATE}) {
    if (listens) rte_eth_dev_callback_register(id_, event, tell, this);
    while (!listens && rte_eth_dev_callback_unregister(id_, event, tell, this) == -EAGAIN) {
    }
  }
}

// The vhost driver advertises no TSO, but passes it on to a guest that has agreed to it.
void Ethdev::note_link_change() {
  if (!is_vhost_) return;
  const std::scoped_lock lock(guest_mutex_);
  guest_features_ = 0;
  if (const int guest = rte_eth_vhost_get_vid_from_port_id(id_); guest >= 0) {
    rte_vhost_get_negotiated_features(guest, &guest_features_);
  }
}

void Ethdev::note_queue_changes() {
  if (!is_vhost_) return;
  const std::scoped_lock lock(queues_mutex_);
  for (rte_eth_vhost_queue_event event{}; rte_eth_vhost_get_queue_event(id_, &event) == 0;)
    (event.rx ? guest_sends_on_ : guest_receives_on_)[event.queue_id] = event.enable;
}

// The driver gives no event for the queues of a guest that has left.
void Ethdev::forget_guest_queues() {
  const std::scoped_lock lock(queues_mutex_);
  guest_sends_on_.reset();
  guest_receives_on_.reset();
}

Ethdev::ActiveQueues Ethdev::active_queues() {
  if (!is_vhost_) return {{0}, {0}};
  const std::scoped_lock lock(queues_mutex_);
  ActiveQueues active;
  for (uint16_t queue = 0; queue < kMaxGuestQueues; ++queue) {
    if (guest_sends_on_[queue]) active.from_client.push_back(queue);
    if (guest_receives_on_[queue]) active.to_client.push_back(queue);
  }
  return active;
}

bool Ethdev::has_link() const {
  rte_eth_link link{};
  // A port that cannot say is taken to have one.
  return rte_eth_link_get_nowait(id_, &link) != 0 || link.link_status == RTE_ETH_LINK_UP;
}

std::optional<ClientAbilities> Ethdev::look_for_client() {
  if (!is_memif_) return has_link() ? std::optional(abilities()) : std::nullopt;
  if (gate_.is_closed() || has_link()) gate_.close();
  // In this order, since the link can change until the gate has closed.
  if (gate_.is_closed() && has_link()) return abilities();
  gate_.open();
  return std::nullopt;
}

ClientAbilities Ethdev::abilities() {
  const std::scoped_lock lock(guest_mutex_);
  uint16_t mtu = kEthernetMtu;
  // vhost would give an earlier guest's.
  if (!is_vhost_ || (guest_features_ & kGuestHasMtu) != 0) rte_eth_dev_get_mtu(id_, &mtu);
  return {.mtu = static_cast<uint16_t>(
              client_mtu_.value_or(std::clamp<size_t>(mtu, kSmallestIpv4Mtu, kConnectedMtu))),
          .takes_offloads =
              can_segment_ || (guest_features_ & kGuestTakesOffloads) == kGuestTakesOffloads};
}

Mbufs Ethdev::receive(uint16_t queue, Mbufs room) const {
  return room.first(rte_eth_rx_burst(id_, queue, room.data(), static_cast<uint16_t>(room.size())));
}

size_t Ethdev::deliver(uint16_t queue, std::span<const HostFrame> frames) {
  size_t refused = 0;
  while (!frames.empty()) {
    const size_t count = std::min(frames.size(), kBurst);
    std::array<rte_mbuf*, kBurst> room;
    const Mbufs burst = write_mbufs(frames.first(count), *pool_, segmenter_, room);
    uint16_t sent =
        rte_eth_tx_prepare(id_, queue, burst.data(), static_cast<uint16_t>(burst.size()));
    {
      const std::scoped_lock lock(send_mutexes_[queue]);
      sent = rte_eth_tx_burst(id_, queue, burst.data(), sent);
    }
    free_mbufs(burst.subspan(sent));
    refused += count - sent;
    frames = frames.subspan(count);
  }
  return refused;
}

uint64_t Ethdev::missed_frames() const {
  rte_eth_stats stats{};
  rte_eth_stats_get(id_, &stats);
  return stats.imissed;
}

int Ethdev::interrupt_descriptor(uint16_t queue) const {
  return rte_eth_dev_rx_intr_ctl_q_get_fd(id_, queue);
}

bool Ethdev::set_interrupt(uint16_t queue, bool is_wanted) {
  const std::scoped_lock lock(guest_mutex_);
  const int result =
      is_wanted ? rte_eth_dev_rx_intr_enable(id_, queue) : rte_eth_dev_rx_intr_disable(id_, queue);
  // The client must see this before we look at its ring again.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  // Where the descriptor is a socket's or a TAP's, there is nothing to turn on.
  return result == 0 || result == -ENOTSUP;
}

}  // namespace ipoib::dpdk
