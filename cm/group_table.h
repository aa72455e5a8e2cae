// Our multicast memberships: the broadcast group, the groups that the host listens to, and
// send-only joins for groups that it only sends to. The broadcast group comes first, and the
// others take its parameters (RFC 4391 5, 10).
#pragma once

#include <map>

#include "cm/sa_client.h"

namespace ipoib {

struct Group {
  //   kNone ─ joined ─ kSendOnly ─ wanted ─ kAttaching ─ kAttached
  // A refusal, a failed attachment or a leave leads back to kNone.
  enum class Membership { kNone, kSendOnly, kAttaching, kAttached };

  // One of the addresses that map to it.
  IpAddress address{};

  // What we want.
  bool is_wanted = false;
  std::optional<TimePoint> sent_at{};

  // What we have. `record` is valid in all but kNone.
  Membership membership = Membership::kNone;
  MemberRecord record{};
  uint32_t attachment_serial = 0;
  // Whether the port counts us among the group's users.
  bool is_counted = false;
  // The SA may have forgotten us, so we use the group while we join it again.
  bool is_stale = false;

  SaClient::Query query{};
  // The next join names none of the broadcast group's terms, and so cannot create the group.
  bool joins_on_any_terms = false;
  unsigned failures = 0;
  TimePoint retry_at = kAtOnce;
  // Why the last join failed, and what to do about it.
  std::string problem{};

  // Whether we can send to it.
  Reachability state() const { return state_given(membership != Membership::kNone); }
  // Whether we have all that we want. A wanted group is heard only once it is attached.
  Reachability progress() const {
    return is_wanted ? state_given(membership == Membership::kAttached) : state();
  }

 private:
  Reachability state_given(bool is_ready) const {
    if (is_ready) return Reachability::kReady;
    return failures == 0 ? Reachability::kResolving : Reachability::kFailed;
  }
};

class GroupTable {
 public:
  // Past this, the host's further groups are counted and not joined.
  static constexpr size_t kMaxWanted = 700;
  // Past this, the one that was sent to longest ago is left.
  static constexpr size_t kMaxSendOnly = 256;
  // The rest is for groups that are being left.
  static constexpr size_t kMaxGroups = 1020;
  static constexpr Duration kSendOnlyLife = 60s;

  GroupTable(FabricContext& fabric, SaClient& sa) : fabric_(fabric), sa_(sa) {}
  GroupTable(const GroupTable&) = delete;
  GroupTable& operator=(const GroupTable&) = delete;
  ~GroupTable();

  // While started, the broadcast group, all-hosts and all-nodes are always wanted.
  void start();
  // Leaves every group.
  void stop();
  // Stops and sends no leave, since the SA is out of reach.
  void forget_all();
  void rejoin_all();
  // Joins again only those that we believe we are in.
  void renew_memberships();
  // For a UD queue pair that has taken the place of the one that was attached.
  void attach_again();
  void set_host_groups(std::vector<IpAddress> addresses);

  void finish_attachment(const AttachmentOutcome& outcome, TimePoint now);

  // The group to send to, joined send-only if need be. Null if the table is full.
  const Group* resolve(const IpAddress& address, TimePoint now);
  // Null while stopped.
  const Group* broadcast() const;

  void poll(TimePoint now);
  TimePoint next_deadline() const { return timer_.deadline(); }
  const std::map<Gid, Group>& entries() const { return groups_; }

 private:
  Gid mgid_of(const IpAddress& address) const { return mgid_for(address, fabric_.port.pkey.pkey); }
  Group* find_or_add(const IpAddress& address);
  void mark_wanted();
  void limit_send_only();

  // False once the entry has no further use.
  bool step(const Gid& mgid, Group& group, TimePoint now);
  void join(const Gid& mgid, Group& group);
  void handle_join_reply(const Gid& mgid, Group& group, uint8_t asked_state,
                         const std::optional<SaMessage>& reply, TimePoint now);
  std::string adopt(const Gid& mgid, Group& group, const MemberRecord& record);
  void attach(const Gid& mgid, Group& group);
  void investigate(const Gid& mgid, Group& group);
  void conclude(const Gid& mgid, Group& group, std::string problem, TimePoint now);
  void leave(const Gid& mgid, Group& group);
  void release(const Gid& mgid, Group& group);

  FabricContext& fabric_;
  SaClient& sa_;
  bool is_started_ = false;
  // Older subnet managers do not know the send-only full member.
  uint8_t send_only_state_ = join_state::kSendOnlyFull;
  uint32_t attachments_ = 0;
  std::vector<IpAddress> host_groups_;
  std::map<Gid, Group> groups_;
  Timer timer_;
};

}  // namespace ipoib
