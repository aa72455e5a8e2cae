#include "tests/rigs/profiles/addresses.h"

#include <arpa/inet.h>

#include <atomic>

#include "tests/rigs/profiles/family.h"
#include "tests/rigs/profiles/interpose.h"
#include "tests/rigs/profiles/journal.h"

namespace ipoib::profile {
namespace {

// This is libibverbs' own code, with all its system calls. It lends its netlink caches to the whole
// process, so two calls at once leak them, and can free them under each other
// (neigh_init_resources; nl_cache_mngt_provide in libnl).
bool resolve_ethernet_address(ibv_context& context, ibv_ah_attr address) {
  static std::atomic<unsigned> running;
  note("resolving at_once=%u", ++running);
  uint8_t mac[ETHERNET_LL_SIZE];
  uint16_t vlan = 0;
  const int result = ibv_resolve_eth_l2_from_gid(&context, &address, mac, &vlan);
  --running;
  return result == 0;
}

}  // namespace

int admit_address(const ibv_context& context, ibv_ah_attr& address) {
  char gid[INET6_ADDRSTRLEN];
  ::inet_ntop(AF_INET6, address.grh.dgid.raw, gid, sizeof gid);
  note("address to=%s grh=%u class=%u sl=%u flow=%u", gid, address.is_global,
       address.grh.traffic_class, address.sl, address.grh.flow_label);
  const Family& family = family_of(context);
  if (address.is_global == 0 && (family.requires_grh || family.is_ethernet())) return EINVAL;
  if (family.gids == Gids::kRoceV1AndV2) {
    // Hardware would send RoCE v1 here, which a peer on v2 does not hear.
    if (address.grh.sgid_index % 2 == 0) return EPROTONOSUPPORT;
    address.grh.sgid_index /= 2;
  }
  return 0;
}

}  // namespace ipoib::profile

using namespace ipoib::profile;

INTERPOSED ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return attempt_to_make("ibv_create_ah", [&]() -> ibv_ah* {
    ibv_ah_attr address = *attr;
    if (const int error = admit_address(*pd->context, address)) return refuse(error);
    if (address.grh.dgid.raw[0] != 0xff) note("unicast handle rate=%u", address.static_rate);
    if (family_of(*pd->context).resolves_in_user_space &&
        !resolve_ethernet_address(*pd->context, address)) {
      return refuse(EHOSTUNREACH);
    }
    return REAL(ibv_create_ah)(pd, &address);
  });
}

INTERPOSED int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  return attempt("ibv_attach_mcast", [&] {
    const Family& family = family_of(*qp->context);
    if (!family.has_multicast) return EOPNOTSUPP;
    if (!family.attaches_in_reset && qp->state == IBV_QPS_RESET) return EINVAL;
    return REAL(ibv_attach_mcast)(qp, gid, lid);
  });
}
