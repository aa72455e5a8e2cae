#include "datapath/host_memory.h"

#include "datapath/base/error.h"
#include "datapath/base/log.h"

namespace ipoib {

void HostMemory::add(std::vector<MutableBytes> areas, const std::string& name) {
  areas.resize(std::min(areas.size(), kMaxAreas - ordered_));
  ordered_ += areas.size();

  struct Outcome {
    std::vector<Area> areas;
    std::string problem;
  };
  const auto outcome = std::make_shared<Outcome>();
  const auto work = [&adapter = adapter_, areas = std::move(areas), outcome] {
    try {
      for (const MutableBytes area : areas) {
        auto region = adapter.register_memory(area);
        const auto start = reinterpret_cast<uintptr_t>(area.data());
        const uint32_t lkey = region->lkey();
        outcome->areas.push_back({start, start + area.size(), lkey, std::move(region)});
      }
    } catch (const Error& error) {
      outcome->problem = error.what();
    }
  };
  adapter_.worker().submit(work, [this, name, outcome, generation = generation_] {
    if (generation != generation_) return;
    if (!outcome->problem.empty())
      log::warning("frames in {} will be copied: {}", name, outcome->problem);
    std::ranges::move(outcome->areas, std::back_inserter(areas_));
  });
}

void HostMemory::clear() {
  ++generation_;
  ordered_ = 0;
  const auto doomed = std::make_shared<std::vector<Area>>(std::exchange(areas_, {}));
  adapter_.worker().submit([doomed] { doomed->clear(); }, [] {});
}

}  // namespace ipoib
