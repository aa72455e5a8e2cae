#include "tools/ipoibctl/capture.h"

#include <fmt/format.h>
#include <pcap/pcap.h>

#include <csignal>

#include "datapath/base/error.h"
#include "tools/control/client.h"
#include "tools/ipoibctl/private_file.h"

namespace ipoib {
namespace {

using capture::FrameRing;
using capture::Record;

// The daemon makes no system call to wake us, so we look this often.
constexpr Duration kIdlePause = 2ms;

// Wireshark does not read pcap's link type for InfiniBand, and ERF, which ibdump writes, has no
// room for connected mode's longest messages. So each frame starts with tags, each a type and a
// length, that name its dissector.
constexpr std::array<uint8_t, 20> kTags = {0,   12,  0,   12,  'i', 'n', 'f', 'i', 'n', 'i',
                                           'b', 'a', 'n', 'd', 0,   0,   0,   0,   0,   0};
constexpr uint32_t kTagsSize = kTags.size();

volatile std::sig_atomic_t is_interrupted = 0;

// A second signal kills, should the file's reader be stuck.
void catch_first_signal() {
  struct sigaction action{};
  action.sa_handler = [](int /*number*/) { is_interrupted = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int number : {SIGINT, SIGTERM}) ::sigaction(number, &action, nullptr);
}

class PcapFile {
 public:
  explicit PcapFile(const CaptureRequest& request)
      : name_(printable(request.file)),
        format_(pcap_open_dead_with_tstamp_precision(
            DLT_WIRESHARK_UPPER_PDU, static_cast<int>(kTagsSize + request.snap_length),
            PCAP_TSTAMP_PRECISION_NANO)) {
    // It will hold other users' traffic.
    const int file = request.file == "-" ? STDOUT_FILENO : open_private_file(request.file);
    std::FILE* stream = format_ ? ::fdopen(file, "w") : nullptr;
    if (stream != nullptr) dumper_.reset(pcap_dump_fopen(format_.get(), stream));
    if (!dumper_) fail();
    store_bytes(packet_, 0, kTags);
    flush();
  }

  // `record` is the ring's front.
  void take(FrameRing& ring, const Record& record) {
    ring.pop(record, MutableBytes(packet_).subspan(kTagsSize));
    const auto [seconds, rest] =
        std::lldiv(static_cast<int64_t>(record.nanoseconds), std::nano::den);
    const pcap_pkthdr header{{seconds, rest}, kTagsSize + record.kept, kTagsSize + record.size};
    pcap_dump(reinterpret_cast<u_char*>(dumper_.get()), &header, packet_.data());
    if (std::ferror(pcap_dump_file(dumper_.get())) != 0) fail();
  }

  void flush() {
    if (pcap_dump_flush(dumper_.get()) != 0) fail();
  }

 private:
  struct Close {
    void operator()(pcap_t* format) const { pcap_close(format); }
    void operator()(pcap_dumper_t* dumper) const { pcap_dump_close(dumper); }
  };

  [[noreturn]] void fail() const {
    const int error = errno;
    throw_system_error(error, "write " + name_, "choose another file");
  }

  std::string name_;
  std::unique_ptr<pcap_t, Close> format_;
  std::unique_ptr<pcap_dumper_t, Close> dumper_;
  std::array<uint8_t, kTagsSize + capture::kLongestFrame> packet_{};
};

// Writes what the rings hold now, oldest first, up to `most` frames. Returns how many.
uint64_t drain(std::span<FrameRing> rings, PcapFile& file, uint64_t most) {
  // What comes meanwhile waits for the next round, so a busy link cannot keep us here.
  std::vector<uint64_t> ends;
  for (const FrameRing& ring : rings) ends.push_back(ring.written);
  uint64_t count = 0;
  for (; count < most; ++count) {
    FrameRing* source = nullptr;
    Record oldest;
    for (size_t index = 0; index < rings.size(); ++index) {
      const auto front = rings[index].read < ends[index] ? rings[index].front() : std::nullopt;
      if (!front || (source != nullptr && front->nanoseconds >= oldest.nanoseconds)) continue;
      source = &rings[index];
      oldest = *front;
    }
    if (source == nullptr) break;
    file.take(*source, oldest);
  }
  file.flush();
  return count;
}

}  // namespace

void run_capture(const std::string& name, const CaptureRequest& request) {
  if (request.file == "-" && ::isatty(STDOUT_FILENO) != 0) {
    throw Error("a capture is not for a terminal; pipe it to tshark -r -, or name a file",
                ExitCode::kUsage);
  }
  // The daemon captures for as long as this connection lasts.
  control::Client daemon = control::Client::connect(name);
  daemon.ask(fmt::format("capture {}", request.snap_length));
  const capture::SharedRings buffer(daemon.take_descriptor());
  PcapFile file(request);
  catch_first_signal();
  fmt::print(stderr, "Capturing on {}\n", printable(name));

  uint64_t written = drain(buffer.rings(), file, request.count);
  for (bool is_last = false; !is_last && written < request.count;) {
    const bool is_idle = std::ranges::none_of(
        buffer.rings(), [](const FrameRing& ring) { return ring.front().has_value(); });
    is_last = daemon.hangs_up_within(is_idle ? kIdlePause : 0s) || is_interrupted != 0;
    written += drain(buffer.rings(), file, request.count - written);
  }
  uint64_t lost = 0;
  for (const FrameRing& ring : buffer.rings()) lost += ring.lost;
  fmt::print(stderr, "{} captured, {} lost\n", written, lost);
}

}  // namespace ipoib
