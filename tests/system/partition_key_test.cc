// A partition key that systemd would read as another is refused, wherever it is given.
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

TEST_F(LeadingZero, AKeyThatIsOneOnlyInOctalIsExplained) {
  EXPECT_TRUE(refused(check("PartitionKey=0100001"), 1, "0x8001), and in decimal it is no key"));
}

TEST_F(LeadingZero, AKeyWithOneReadingIsAccepted) {
  for (const auto& [line, meaning] : {std::pair{"PartitionKey=007", "PartitionKey=0x8007"},
                                      {"PartitionKey=0009", "PartitionKey=0x8009"},
                                      {"PartitionKey=018", "PartitionKey=0x8012"},
                                      {"PartitionKey=0x0010", "PartitionKey=0x8010"},
                                      {"PartitionKey=10", "PartitionKey=0x800a"}}) {
    EXPECT_TRUE(contains(check(line).out, meaning)) << line;
  }
}

}  // namespace
}  // namespace ipoib::lab
