#include "datapath/wire/mad.h"

#include <infiniband/umad_types.h>

namespace ipoib {

static_assert(sizeof(umad_hdr) == MadHeader::kSize && sizeof(umad_packet) == kMadSize);

std::optional<MadHeader> MadHeader::parse(Bytes mad) {
  if (mad.size() < kSize || mad[offsetof(umad_hdr, base_version)] != UMAD_BASE_VERSION) {
    return std::nullopt;
  }
  return MadHeader{.management_class = mad[offsetof(umad_hdr, mgmt_class)],
                   .class_version = mad[offsetof(umad_hdr, class_version)],
                   .method = mad[offsetof(umad_hdr, method)],
                   .status = load16(mad, offsetof(umad_hdr, status)),
                   .transaction = load64(mad, offsetof(umad_hdr, tid)),
                   .attribute = load16(mad, offsetof(umad_hdr, attr_id))};
}

void MadHeader::write(Mad& mad) const {
  mad[offsetof(umad_hdr, base_version)] = UMAD_BASE_VERSION;
  mad[offsetof(umad_hdr, mgmt_class)] = management_class;
  mad[offsetof(umad_hdr, class_version)] = class_version;
  mad[offsetof(umad_hdr, method)] = method;
  store16(mad, offsetof(umad_hdr, status), status);
  store64(mad, offsetof(umad_hdr, tid), transaction);
  store16(mad, offsetof(umad_hdr, attr_id), attribute);
}

}  // namespace ipoib
