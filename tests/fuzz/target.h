// What each fuzzer defines, and the form of its input: a list of steps with a marker between
// them. Unlike a length field, a marker survives the insertion and removal of bytes.
#pragma once

#include <vector>

#include "tests/sim/ledger.h"
#include "tests/unit/wire/reference.h"

namespace ipoib::fuzz {

using sim::require;
using testing::Buffer;

struct Step {
  // Each target takes it modulo its number of actions.
  uint8_t action = 0;
  uint8_t options = 0;
  Buffer bytes{};

  bool has(unsigned option) const { return (options & option) != 0; }
  // Its bytes, cut or padded with zeros.
  Buffer sized(size_t size) const {
    Buffer copy = bytes;
    copy.resize(size);
    return copy;
  }
};

using Script = std::vector<Step>;

// Starts afresh each time, so that one input replays a failure. Throws for a broken promise.
void play(const Script& script);
// The first corpus, which `--write-seeds=DIRECTORY` saves.
std::vector<Script> seeds();

}  // namespace ipoib::fuzz
