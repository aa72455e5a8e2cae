// Each message that the fabric does not deliver is counted once, under its cause.
#include <fcntl.h>
#include <gtest/gtest.h>

#include <map>

#include "datapath/hca/soft/shm/lane.h"
#include "datapath/hca/soft/train.h"
#include "tests/unit/soft/scratch_fabric.h"
#include "tests/unit/soft/station.h"

namespace ipoib::testing {
namespace {

using soft::FrameHeader;
using soft::Opcode;
using Counts = std::map<std::string_view, uint64_t>;

class Discards : public ::testing::Test {
 protected:
  // Since the last call.
  Counts counted() {
    Counts counts;
    for (size_t cause = 0; cause < soft::kDiscardNames.size(); ++cause) {
      const uint64_t count = alice_.medium.discards().counts[cause].exchange(0);
      if (count != 0) counts[soft::kDiscardNames[cause]] = count;
    }
    return counts;
  }

  // Bob gets a sound datagram of that size, but for `change`.
  Counts counted_for(void (*change)(FrameHeader&), size_t size = 8) {
    FrameHeader header{.opcode = Opcode::kDatagram,
                       .pkey = kDefaultPkey,
                       .destination_lid = bob_->lid(),
                       .destination_qpn = bob_->datagrams->number(),
                       .qkey_or_psn = Station::kQkey};
    change(header);
    const soft::SeatIndex to = bob_->medium.seat().index;
    const MutableBytes room = alice_.medium.reserve(to, sizeof header + size).room;
    std::memcpy(room.data(), &header, sizeof header);
    alice_.medium.commit(to);
    alice_.medium.flush();
    bob_->turn();
    return counted();
  }

  ScratchFabric fabric_;
  Station alice_{fabric_.attach(Guid{1})};
  std::optional<Station> bob_{fabric_.attach(Guid{2})};
  const Gid group_ = mgid_for(kAllHosts, kDefaultPkey);
};

TEST_F(Discards, AReceiverNamesWhatIsWrongWithAFrame) {
  const auto one = [](std::string_view cause) { return Counts{{cause, 1}}; };
  EXPECT_EQ(counted_for([](FrameHeader&) {}), Counts{});
  EXPECT_EQ(counted_for([](FrameHeader& h) { h.destination_lid = Lid{99}; }), one("no_route"));
  EXPECT_EQ(counted_for([](FrameHeader& h) { h.destination_qpn = Qpn{9}; }), one("no_queue_pair"));
  EXPECT_EQ(counted_for([](FrameHeader& h) { h.opcode = Opcode::kSend; }), one("no_queue_pair"));
  EXPECT_EQ(counted_for([](FrameHeader& h) { h.opcode = Opcode::kManagement; }),
            one("no_queue_pair"));
  EXPECT_EQ(counted_for([](FrameHeader& h) { h.pkey = Pkey{0x8005}; }), one("wrong_key"));
  EXPECT_EQ(counted_for([](FrameHeader& h) { ++h.qkey_or_psn; }), one("wrong_key"));
  EXPECT_EQ(counted_for([](FrameHeader& h) { h.opcode = Opcode::kSendTrain; }), one("malformed"));
  EXPECT_EQ(counted_for([](FrameHeader&) {}, 5000), one("malformed"));
  ASSERT_TRUE(bob_->management->claim_connection_management());
  EXPECT_EQ(counted_for([](FrameHeader& h) { h.opcode = Opcode::kManagement; }), one("malformed"));
}

TEST_F(Discards, ATrainForAQueuePairInErrorCountsAsItsMessages) {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  ASSERT_EQ(bob_->datagrams->modify(attributes, IBV_QP_STATE), 0);
  ASSERT_TRUE(alice_.send_chain(IBV_QPT_UD, *bob_, 0, 40, 8));
  bob_->turn();
  EXPECT_EQ(counted(), (Counts{{"no_queue_pair", 40}}));
}

TEST_F(Discards, DatagramsThatFindNoBuffer) {
  for (const uint32_t first : {0U, 40U}) {
    ASSERT_TRUE(alice_.send_chain(IBV_QPT_UD, *bob_, first, 40, 8));
    alice_.turn();
  }
  bob_->adapter->clear_descriptor();
  bob_->adapter->advance({});
  EXPECT_EQ(counted(), (Counts{{"no_buffer", 80 - Station::kDepth}}));
}

TEST_F(Discards, MulticastFromAStrangerAndEachCopyForAFullMember) {
  alice_.medium.subnet().set_traits({.is_congested = true});
  bob_->join(group_);
  alice_.send(group_, 0);
  EXPECT_EQ(counted(), (Counts{{"no_route", 1}}));

  alice_.join(group_);
  fill_lane(alice_.medium, bob_->medium.seat().index);
  alice_.send(group_, 1);
  EXPECT_EQ(counted(), Counts{}) << "it waits";
  alice_.turn(TimePoint{1s});
  EXPECT_EQ(alice_.turn(TimePoint{1s}), Numbers{1});
  EXPECT_EQ(counted(), (Counts{{"congestion", 1}}));
}

TEST_F(Discards, ManagementDatagramsThatNobodyTakes) {
  alice_.management->send_mad({.peer = bob_->lid()});
  alice_.management->send_mad({.peer = soft::kSmLid});
  alice_.turn();
  EXPECT_EQ(counted(), (Counts{{"no_route", 1}, {"malformed", 1}}));
}

TEST_F(Discards, WhatADepartedReceiverLeftUnread) {
  ASSERT_TRUE(alice_.send_chain(IBV_QPT_UD, *bob_, 0, 10, 8));
  ASSERT_EQ(bob_->turn(), counting_to(10));
  ASSERT_TRUE(alice_.send_chain(IBV_QPT_UD, *bob_, 0, 40, 8));
  bob_.reset();
  alice_.turn();
  EXPECT_EQ(counted(), (Counts{{"no_route", 40}}));
}

TEST_F(Discards, WhatADepartedSenderTookWithIt) {
  ASSERT_TRUE(bob_->send_chain(IBV_QPT_UD, alice_, 0, 3, 8));
  bob_.reset();
  EXPECT_EQ(alice_.turn(), Numbers{});
  EXPECT_EQ(counted(), (Counts{{"no_route", 3}}));
}

TEST_F(Discards, WhatWasUnreadWhenTheSendersSeatWasTakenAgain) {
  bob_->send(alice_, 0);
  ASSERT_EQ(alice_.turn(), Numbers{0});
  ASSERT_TRUE(bob_->send_chain(IBV_QPT_UD, alice_, 0, 3, 8));
  bob_.reset();
  bob_.emplace(fabric_.attach(Guid{2}));
  alice_.send(*bob_, 0);
  EXPECT_EQ(counted(), (Counts{{"no_route", 3}}));
}

TEST_F(Discards, ALaneThatMakesNoSense) {
  bob_->send(alice_, 0);
  const std::string lanes = soft::FabricDirectory::lanes_file(bob_->medium.seat().index);
  const FileDescriptor file(::open((fabric_.path() / lanes).c_str(), O_WRONLY | O_CLOEXEC));
  const uint32_t size = 0;
  ASSERT_EQ(
      ::pwrite(file.get(), &size, sizeof size, soft::kLaneFileSpan + sizeof(soft::LaneControl)), 4);
  EXPECT_EQ(alice_.turn(), Numbers{});
  EXPECT_EQ(counted(), (Counts{{"malformed", 1}}));
}

}  // namespace
}  // namespace ipoib::testing
