// How ipoibctl finds a daemon that has no TAP, and whom it believes.
#include <filesystem>
#include <thread>

#include "tests/system/fixture.h"
#include "tools/control/server.h"

namespace ipoib::lab {
namespace {

using control::Face;

// The control socket of such a daemon, which needs no DPDK.
class LinkWithoutTap {
 public:
  LinkWithoutTap(const Host& host, const std::string& name)
      : server_([name](auto&&...) { return Json{{"name", name}}.dump(); }) {
    const NetworkNamespace place = NetworkNamespace::named(host.name());
    const NamespaceVisit visit(place);
    server_.follow({name, place.inode()}, Face::kNoTap);
    thread_ = std::jthread([this](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) server_.poll(clock_now());
    });
  }

 private:
  control::Server server_;
  std::jthread thread_;
};

class Discovery : public SystemTest {
 protected:
  static Words names_in(const Host& host) {
    Words names;
    for (const Json& shown : Json::parse(host.ctl("-j show").out)) names.push_back(shown["name"]);
    return names;
  }

  std::string path_of(const std::string& name) const {
    std::filesystem::create_directory(lab.runtime_directory());
    return control::socket_address(0, {name, NetworkNamespace::named(a.name()).inode()},
                                   Face::kNoTap)
        .sun_path;
  }

  void expect_taken(const std::string& name) {
    try {
      const LinkWithoutTap second(a, name);
      ADD_FAILURE() << name << " was given twice";
    } catch (const Error& error) {
      EXPECT_TRUE(contains(error.what(), "the name " + name + " is taken")) << error.what();
    }
  }
};

TEST_F(Discovery, LinkIsSeenByAnyUserOfItsNamespaceAlone) {
  {
    const LinkWithoutTap link(a, "ib1");
    lab.start(a);
    EXPECT_EQ(names_in(a), (Words{"ib0", "ib1"}));
    EXPECT_EQ(names_in(b), Words{});
    EXPECT_EQ(run({lab.public_copy(ipoibctl()), "show", "ib1"}, {a.name(), kNobody}).status, 0);
  }
  lab.stop_daemons();
  EXPECT_EQ(lab.leftovers(), Words{});
}

TEST_F(Discovery, NameIsGivenOnceWhateverTheFace) {
  const LinkWithoutTap link(a, "ib1");
  lab.start(a);
  expect_taken("ib0");
  expect_taken("ib1");
  EXPECT_TRUE(refused(a.ctl("up ib1 --hca soft:" + lab.fabric()), 2, "the name ib1 is taken"));
  EXPECT_EQ(names_in(a), (Words{"ib0", "ib1"}));
}

TEST_F(Discovery, NameIsTakenBeforeItsDaemonListens) {
  const control::NameLock starting(path_of("ib1") + ".lock");
  expect_taken("ib1");
}

TEST_F(Discovery, SocketOfAKilledDaemonIsIgnoredAndReplaced) {
  listen_unix(path_of("ib1"), 0);
  EXPECT_EQ(names_in(a), Words{});
  const LinkWithoutTap link(a, "ib1");
  EXPECT_EQ(names_in(a), Words{"ib1"});
}

TEST_F(Discovery, AnotherUsersLinkIsNotBelieved) {
  const Socket other = listen_unix(path_of("ib1"), kNobody);
  EXPECT_EQ(names_in(a), Words{});
  EXPECT_TRUE(refused(a.ctl("stats ib1"), 2, "no ipoibd serves 'ib1'"));
}

}  // namespace
}  // namespace ipoib::lab
