// Finding a netlink attribute inside another.
#pragma once

#include <netlink/attr.h>

namespace ipoib {

// Null if it is not there, or if `parent` is null.
inline nlattr* nested(nlattr* parent, int type) {
  return parent != nullptr ? nla_find(static_cast<nlattr*>(nla_data(parent)), nla_len(parent), type)
                           : nullptr;
}

}  // namespace ipoib
