// What a device and its port say of themselves.
#include "tests/rigs/profiles/family.h"
#include "tests/rigs/profiles/interpose.h"
#include "tests/rigs/profiles/journal.h"

using namespace ipoib::profile;

namespace {

decltype(verbs_context::query_port) rxe_query_port;

int query_port(ibv_context* context, uint8_t number, ibv_port_attr* port, size_t size) {
  return attempt("ibv_query_port", [&] {
    if (const int error = rxe_query_port(context, number, port, size)) return error;
    const Family& family = family_of(*context);
    port->link_layer = family.is_ethernet() ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
    if (family.requires_grh) port->flags |= IBV_QPF_GRH_REQUIRED;
    return 0;
  });
}

}  // namespace

INTERPOSED ibv_device** ibv_get_device_list(int* num_devices) {
  ibv_device** list = REAL(ibv_get_device_list)(num_devices);
  for (ibv_device** device = list; device != nullptr && *device != nullptr; ++device)
    (*device)->transport_type = family_of(**device).transport;
  return list;
}

INTERPOSED ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* context =
      attempt_to_make("ibv_open_device", [&] { return REAL(ibv_open_device)(device); });
  if (context == nullptr) return nullptr;
  context->num_comp_vectors = family_of(*device).completion_vectors;
  rxe_query_port = verbs_get_ctx(context)->query_port;
  verbs_get_ctx(context)->query_port = query_port;
  interpose_work_requests(*context);
  return context;
}

INTERPOSED int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  return attempt("ibv_query_device", [&] {
    if (const int error = REAL(ibv_query_device)(context, device_attr)) return error;
    const Family& family = family_of(*context);
    device_attr->vendor_id = family.vendor_id;
    device_attr->max_qp_wr = family.max_qp_wr;
    device_attr->max_cqe = family.max_cqe;
    device_attr->max_srq_wr = family.max_srq_wr;
    if (family.max_srq_wr == 0) device_attr->max_srq = 0;
    if (!family.has_multicast) device_attr->max_mcast_grp = 0;
    if (family.checksums != Checksums::kNotOffered)
      device_attr->device_cap_flags |= IBV_DEVICE_UD_IP_CSUM;
    return 0;
  });
}

// A port with both versions of RoCE has each of rxe's entries twice, v1 first.
INTERPOSED int _ibv_query_gid_ex(ibv_context* context, uint32_t port_num, uint32_t gid_index,
                                 ibv_gid_entry* entry, uint32_t flags, size_t entry_size) {
  const Gids gids = family_of(*context).gids;
  const bool has_both = gids == Gids::kRoceV1AndV2;
  const int error = REAL(_ibv_query_gid_ex)(context, port_num, has_both ? gid_index / 2 : gid_index,
                                            entry, flags, entry_size);
  if (error != 0) return error;
  entry->gid_index = gid_index;
  if (gids == Gids::kRoceV1 || (has_both && gid_index % 2 == 0))
    entry->gid_type = IBV_GID_TYPE_ROCE_V1;
  return 0;
}
