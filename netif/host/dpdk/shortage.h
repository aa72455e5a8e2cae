// Makes DPDK's own threads outlast a lack of descriptors. It is part of ipoibd itself, for the
// reason that peer_check.cc gives. Any thread may call it.
#pragma once

namespace ipoib::dpdk {

// For a thread whose accept() has failed in a shortage. The client is still waiting, so the thread
// would try again at once. Keeps errno.
void pause_accepting();

}  // namespace ipoib::dpdk
