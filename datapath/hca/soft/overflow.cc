#include "datapath/hca/soft/overflow.h"

namespace ipoib::soft {

Overflow::Overflow(Medium& medium, SeatIndex to)
    : medium_(medium), to_(to), incarnation_(medium.subnet()[to].incarnation) {}

Overflow::~Overflow() {
  for (Bytes frame; !(frame = front()).empty(); reader_.consume()) {
    medium_.discards().add(Discard::kNoRoute, frames_.read(frame).size());
  }
}

MutableBytes Overflow::reserve(size_t size) {
  const auto space = writer_.reserve(size, reader_.tail());
  return space ? space->room : MutableBytes();
}

void Overflow::commit(size_t datagrams) {
  writer_.commit();
  datagrams_ += datagrams;
}

size_t Overflow::drain() {
  size_t moved = 0;
  const bool has_left = medium_.subnet()[to_].incarnation != incarnation_;
  for (Bytes frame; !(frame = front()).empty(); reader_.consume()) {
    const Reservation lane = has_left ? Reservation{} : medium_.reserve(to_, frame.size());
    if (lane.passage == Passage::kFull) break;
    const size_t messages = frames_.read(frame).size();
    const size_t datagrams = frames_.header().opcode == Opcode::kDatagram ? messages : 0;
    datagrams_ -= datagrams;
    if (lane.passage == Passage::kOpen) {
      store_bytes(lane.room, 0, frame);
      medium_.commit(to_);
      moved += datagrams;
    } else {
      medium_.discards().add(cause_of(lane.passage), messages);
    }
  }
  return moved;
}

}  // namespace ipoib::soft
