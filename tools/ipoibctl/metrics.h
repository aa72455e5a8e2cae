// `ipoibctl metrics`: the reports in Prometheus's text format, version 0.0.4.
#pragma once

#include <optional>
#include <string>

namespace ipoib {

// With no name, of every interface. Throws Error afterwards if a daemon did not answer.
void print_metrics(const std::optional<std::string>& name);

}  // namespace ipoib
