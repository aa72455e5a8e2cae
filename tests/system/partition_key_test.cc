// A number that systemd would read as another is refused, wherever it is given.
#include <fstream>

#include "tests/system/fixture.h"

namespace ipoib::lab {
namespace {

class LeadingZero : public SystemTest {
 protected:
  Result check(const std::string& line) const {
    std::ofstream(file) << "[IPoIB]\n" << line << '\n';
    return run({ipoibd(), "--check-config", "--config", file});
  }

  const std::string file = lab.scratch() + "/ib0.conf";
};

TEST_F(LeadingZero, EveryCommandNamesBothReadingsOfAKey) {
  constexpr std::string_view kReadings =
      "'0010' is ambiguous: in octal, as systemd reads it, it is 8 (write 8 or 0x0008), and in "
      "decimal it is 10 (write 10 or 0x000a)";
  lab.start(a);
  EXPECT_TRUE(refused(check("PartitionKey=0010"), 1, kReadings));
  EXPECT_TRUE(refused(check("PartitionKey=0010"), 1, file + ":2: PartitionKey='0010' is"));
  for (const std::string& words :
       Words{"up ib1 --pkey 0010 --hca soft:" + lab.fabric(), "child add ib0 0010",
             "child del ib0 0010", fmt::format("fabric set {} pkey 0010 off", lab.fabric())}) {
    EXPECT_TRUE(refused(a.ctl(words), 1, kReadings)) << words;
  }
}

TEST_F(LeadingZero, AKeyWithOnlyOneReadingIsRefusedToo) {
  EXPECT_TRUE(refused(check("PartitionKey=09"), 1, "it is no key, and in decimal it is 9 (write"));
  EXPECT_TRUE(refused(check("PartitionKey=0100001"), 1, "0x8001), and in decimal it is no key"));
}

TEST_F(LeadingZero, ReadingsThatAgreeAreAccepted) {
  for (const auto& [line, meaning] : {std::pair{"PartitionKey=007", "PartitionKey=0x8007"},
                                      {"PartitionKey=0x0010", "PartitionKey=0x8010"},
                                      {"PartitionKey=10", "PartitionKey=0x800a"},
                                      {"Address=192.0.2.1/07", "Address=192.0.2.1/7"}}) {
    EXPECT_TRUE(contains(check(line).out, meaning)) << line;
  }
}

TEST_F(LeadingZero, APrefixLengthIsRefusedLikeAKey) {
  EXPECT_TRUE(refused(check("Address=192.0.2.1/024"), 1, "no leading zero, as in 192.0.2.1/24"));
}

}  // namespace
}  // namespace ipoib::lab
