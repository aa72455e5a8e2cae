#include "tests/contract/contract.h"

#include <poll.h>

#include "datapath/base/error.h"

namespace ipoib::contract {
namespace {

constexpr size_t kMemorySize = size_t{4} << 20U;
constexpr uint32_t kCompletionDepth = 1024;
constexpr Duration kTimeLimit = 30s;

TimePoint now() { return std::chrono::steady_clock::now(); }

void require(bool condition, const std::string& problem) {
  if (!condition) throw Error(problem);
}

}  // namespace

Data pattern(size_t size, uint64_t seed) {
  Data data(size);
  for (size_t index = 0; index < size; ++index) store8(data, index, hash_combine(seed, index));
  return data;
}

void sleep_on(const std::vector<EventSource*>& sources, TimePoint until) {
  std::vector<pollfd> descriptors;
  for (EventSource* source : sources) {
    until = std::min(until, source->prepare_to_sleep());
    descriptors.push_back({source->descriptor(), POLLIN, 0});
  }
  const auto pause = std::chrono::ceil<std::chrono::milliseconds>(until - now());
  poll(descriptors.data(), descriptors.size(), static_cast<int>(std::max(pause, 0ms).count()));
  for (size_t index = 0; index < sources.size(); ++index) {
    if (descriptors[index].revents != 0) sources[index]->clear_descriptor();
  }
}

Node::Node(Port opened)
    : management(std::move(opened.management)),
      adapter(std::move(opened.adapters.front())),
      port(management->query_port()),
      send_cq(adapter->create_completion_queue(kCompletionDepth)),
      receive_cq(adapter->create_completion_queue(kCompletionDepth)),
      memory_(Mapping::anonymous(kMemorySize)),
      region_(adapter->register_memory(memory_.bytes())) {}

QueuePairConfig Node::config(ibv_qp_type type) const {
  return {.type = type,
          .send_cq = send_cq.get(),
          .receive_cq = receive_cq.get(),
          .send_depth = kDepth,
          .receive_depth = kDepth};
}

QueuePair& Node::create(const QueuePairConfig& config) {
  QueuePair& qp = *queue_pairs_.emplace_back(adapter->create_queue_pair(config));
  if (config.type == IBV_QPT_UD) datagram_qpns_.insert(qp.number());
  return qp;
}

AddressVector Node::vector_to(const Node& peer) const {
  return {.lid = peer.port.lid, .global = port.requires_grh, .gid = peer.port.gid};
}

ReceiveRing& Node::create_srq(uint32_t depth) {
  return *srqs_.emplace_back(adapter->create_srq(depth));
}

QueuePair& Node::start_datagrams(unsigned receives, uint32_t qkey, uint16_t pkey_index) {
  QueuePair& qp = create(config(IBV_QPT_UD));
  require(start_queue_pair(qp, DatagramSettings{port.number, pkey_index, qkey}) == 0,
          "the UD queue pair would not start");
  while (receives-- > 0) require(post_receive(qp) == 0, "a receive was refused");
  return qp;
}

DatagramTarget Node::target(const AddressVector& vector, Qpn qpn, uint32_t qkey) {
  return {handles_.emplace_back(adapter->create_address_handle(vector))->get(), qpn, qkey};
}

ibv_sge Node::entry(Bytes contents) {
  require(memory_used_ + contents.size() <= kMemorySize, "the test has used all its memory");
  const MutableBytes copy = memory_.bytes().subspan(memory_used_, contents.size());
  memory_used_ += contents.size();
  store_bytes(copy, 0, contents);
  return {reinterpret_cast<uintptr_t>(copy.data()), static_cast<uint32_t>(copy.size()),
          region_->lkey()};
}

ibv_send_wr& Node::request(uint64_t id, Bytes contents, const DatagramTarget& target) {
  ibv_send_wr& request = requests_.emplace_back();
  request.wr_id = id;
  request.sg_list = entries_.emplace_back().data();
  request.sg_list[0] = entry(contents);
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.ud = {target.address_handle, raw(target.qpn), target.qkey};
  return request;
}

int Node::post(QueuePair& qp, ibv_send_wr& first) {
  ibv_send_wr* refused = nullptr;
  return qp.post_send(&first, &refused);
}

int Node::send(QueuePair& qp, uint64_t id, Bytes contents, const DatagramTarget& target) {
  return post(qp, request(id, contents, target));
}

int Node::post_receive(ReceiveRing& ring, size_t size) {
  ibv_sge room = entry(Data(size));
  ibv_recv_wr request{receive_buffers_.size(), nullptr, &room, 1};
  receive_buffers_.emplace_back(reinterpret_cast<uint8_t*>(room.addr), size);
  ibv_recv_wr* refused = nullptr;
  return ring.post_receive(&request, &refused);
}

Data Node::message(size_t nth) const {
  const ibv_wc& completion = received.at(nth);
  require(completion.status == IBV_WC_SUCCESS, ibv_wc_status_str(completion.status));
  const Bytes bytes = receive_buffers_.at(completion.wr_id).first(completion.byte_len);
  return {bytes.begin(), bytes.end()};
}

Data Node::datagram(size_t nth) const {
  const Data whole = message(nth);
  return {whole.begin() + kGrhSize, whole.end()};
}

Grh Node::grh(size_t nth) const {
  require((received.at(nth).wc_flags & IBV_WC_GRH) != 0, "the datagram has no GRH");
  return Grh::parse(message(nth));
}

bool Node::has_event(ibv_event_type type, Qpn qpn) const {
  return std::ranges::any_of(
      events, [&](const AdapterEvent& event) { return event.type == type && event.qpn == qpn; });
}

void Node::turn() {
  adapter->worker().finish();
  adapter->advance(now());
  management->advance(now());
  completion_events += adapter->take_completion_events();
  while (const auto event = adapter->next_event()) events.push_back(*event);
  while (const auto event = management->next_event()) events.push_back(*event);
  while (const auto packet = management->receive_mad()) mads.push_back(*packet);
  ibv_wc completion{};
  while (polls_sends && send_cq->poll({&completion, 1}) == 1) sent.push_back(completion);
  if (polls_receives) collect_receives();
}

void Node::collect_receives() {
  ibv_wc completion{};
  while (receive_cq->poll({&completion, 1}) == 1) {
    RxCompletion one{&completion, receive_buffers_.at(completion.wr_id),
                     datagram_qpns_.contains(Qpn{completion.qp_num})};
    if (completion.status == IBV_WC_SUCCESS) adapter->normalize_rx({&one, 1});
    if (one.is_wanted) received.push_back(completion);
  }
}

void Contract::TearDown() {
  for (auto& [node, leave] : leaves_) ask(*node, leave);
}

bool Contract::waits_in_vain(const std::function<bool()>& condition, Duration limit) {
  const TimePoint give_up_at = now() + limit;
  const std::array nodes{&a, &b};
  do {
    for (Node* node : nodes) {
      if (node->polls_sends) node->send_cq->arm();
      if (node->polls_receives) node->receive_cq->arm();
      node->turn();
    }
    if (condition()) return false;
    sleep_on({a.management.get(), a.adapter.get(), b.management.get(), b.adapter.get()},
             give_up_at);
  } while (now() < give_up_at);
  return true;
}

void Contract::wait_until(const std::function<bool()>& condition) {
  require(!waits_in_vain(condition, kTimeLimit), "what the test waits for did not happen");
}

void Contract::wait_for(const std::vector<ibv_wc>& completions, size_t count) {
  wait_until([&] { return completions.size() >= count; });
}

SaMessage Contract::ask(Node& node, SaMessage request) {
  request.transaction = ++transactions_;
  std::optional<SaMessage> reply;
  const auto is_answered = [&] {
    for (; !node.mads.empty() && !reply; node.mads.pop_front()) {
      reply = SaMessage::parse(node.mads.front().bytes());
      EXPECT_EQ(node.mads.front().peer, node.port.sm_lid);
      if (reply && static_cast<uint32_t>(reply->transaction) != request.transaction) reply.reset();
    }
    return reply.has_value();
  };
  for (unsigned attempt = 0; attempt < 5; ++attempt) {
    node.management->send_mad(mad_to(vector_to_sa(node.port), request.encode(), node.port));
    if (!waits_in_vain(is_answered, 5s)) return *reply;
  }
  throw Error("the SA does not answer");
}

AddressVector Contract::path(Node& from, const Node& to) {
  const SaMessage reply = ask(from, path_query(from.port.gid, to.port.gid, kDefaultPkey, 0));
  require(reply.status == SaStatus::kSuccess, "no path: " + to_string(reply.status));
  return vector_for(std::get<PathRecord>(reply.record), from.port);
}

MemberRecord Contract::join_with(Node& node, const SaMessage& request) {
  const SaMessage reply = ask(node, request);
  require(reply.status == SaStatus::kSuccess, "the join failed: " + to_string(reply.status));
  const auto& asked = std::get<MemberRecord>(request.record);
  leaves_.emplace_back(&node, group_leave(asked.port, asked.mgid, asked.join_state));
  return std::get<MemberRecord>(reply.record);
}

void Contract::await_forwarding(const MemberRecord& group) {
  if (!GetParam().why_not(Ability::kSubnetManager).empty()) return;
  // No queue pair of the test's takes a probe that comes late.
  constexpr uint32_t kProbeKey = kQkey + 1;
  Node from(GetParam().open(0));
  Node to(GetParam().open(1));
  QueuePair& sender = from.start_datagrams(0, kProbeKey);
  require(to.start_datagrams(1, kProbeKey).attach(group.mgid, group.mlid) == 0, "cannot attach");
  const DatagramTarget target = from.target(vector_for(group, from.port), kMulticastQpn, kProbeKey);
  for (const TimePoint limit = now() + kTimeLimit; to.received.empty();) {
    require(now() < limit && from.send(sender, 0, pattern(8), target) == 0,
            "the group is not forwarded");
    from.turn();
    to.receive_cq->arm();
    sleep_on({to.adapter.get()}, now() + 50ms);
    to.turn();
  }
}

MemberRecord Contract::join_broadcast(Node& node) {
  return join_with(
      node, broadcast_join(node.port.gid, mgid_for(kIpv4Broadcast, kDefaultPkey), kDefaultPkey));
}

MemberRecord Contract::join(Node& node, const Gid& mgid, uint8_t state) {
  return join_with(node, group_join(join_broadcast(node), node.port.gid, mgid, state));
}

void Contract::settle() {
  QueuePairConfig config = b.config(IBV_QPT_UD);
  const auto marker_cq = b.adapter->create_completion_queue(2 * kDepth);
  config.send_cq = config.receive_cq = marker_cq.get();
  const auto receiver = b.adapter->create_queue_pair(config);
  require(start_queue_pair(*receiver, DatagramSettings{b.port.number, 0, kQkey}) == 0 &&
              b.post_receive(*receiver) == 0,
          "the marker's queue pair would not start");

  ibv_send_wr& marker = a.request(0, pattern(1), a.target(path(a, b), receiver->number()));
  marker.send_flags = 0;
  require(Node::post(a.start_datagrams(), marker) == 0, "the marker was refused");
  wait_until([&] {
    ibv_wc completion{};
    marker_cq->arm();
    return marker_cq->poll({&completion, 1}) == 1;
  });
  a.turn();
  b.turn();
}

INSTANTIATE_TEST_SUITE_P(On, Contract, testing::ValuesIn(chosen_stacks()),
                         [](const auto& stack) { return stack.param.name; });

}  // namespace ipoib::contract
