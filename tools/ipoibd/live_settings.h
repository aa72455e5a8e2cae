// What `ipoibctl set` can change under traffic.
#pragma once

#include "tools/ipoibd/reports.h"

namespace ipoib {

// `words` are pairs such as "mtu 9000 mode connected", which are judged together. Throws Error,
// having changed nothing, if the daemon cannot take them all.
void change_settings(const Subject& subject, std::string_view words);

// The options that would start the daemon as it is now, with what `ip link` has done to its MTU.
Options live_options(const Subject& subject);

// Throws Error for what is up to the DPDK program that owns the link.
[[noreturn]] void throw_programs_port(const Subject& subject, std::string_view remedy);

}  // namespace ipoib
