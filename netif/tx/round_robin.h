// Deficit round robin in which newcomers go first, as in FQ-CoDel (RFC 8290 4.2). It serves both
// the next hops of a queue and the flows of a next hop.
#pragma once

#include <cstdint>
#include <utility>

namespace ipoib {

// What each member may send in one round: about one GSO packet.
inline constexpr int64_t kQuantum = int64_t{64} * 1024;

// A member has one of these, named `turn`, and a method is_empty().
template <typename Member>
struct Turn {
  Member* next = nullptr;
  int64_t deficit = 0;
  bool is_listed = false;
};

template <typename Member>
class RoundRobin {
 public:
  bool has_members() const { return !new_.is_empty() || !old_.is_empty(); }

  // One that is known to be busy is no newcomer, or it would get two turns whenever it ran empty.
  void add(Member& member, bool is_busy = false) {
    member.turn = {nullptr, kQuantum, true};
    (is_busy ? old_ : new_).push(member);
  }

  // The member whose turn it is, or null. It calls leave(member) for each that drops out. One that
  // runs empty stays for a round, or it could come back at once as a newcomer.
  template <typename Leave>
  Member* current(Leave leave) {
    while (has_members()) {
      List& list = first_list();
      Member& member = *list.head;
      if (!member.is_empty() && member.turn.deficit > 0) return &member;

      list.pop();
      if (member.is_empty() && &list == &old_) {
        member.turn.is_listed = false;
        leave(member);
        continue;
      }
      if (member.turn.deficit <= 0) member.turn.deficit += kQuantum;
      old_.push(member);
    }
    return nullptr;
  }

  void remove_current() { first_list().pop().turn.is_listed = false; }

  // The current member cannot send. It is left out until resume(), and keeps its place.
  void skip_current() { (new_.is_empty() ? skipped_old_ : skipped_new_).push(first_list().pop()); }
  void resume() {
    new_.prepend(skipped_new_);
    old_.prepend(skipped_old_);
  }

  // Not while any is skipped.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (const List* list : {&new_, &old_}) {
      for (Member* member = list->head; member != nullptr; member = member->turn.next)
        visit(*member);
    }
  }

 private:
  struct List {
    bool is_empty() const { return head == nullptr; }
    void push(Member& member) {
      member.turn.next = nullptr;
      (is_empty() ? head : tail->turn.next) = &member;
      tail = &member;
    }
    Member& pop() { return *std::exchange(head, head->turn.next); }
    void prepend(List& other) {
      if (other.is_empty()) return;
      if (is_empty()) tail = other.tail;
      other.tail->turn.next = head;
      head = std::exchange(other.head, nullptr);
    }

    Member* head = nullptr;
    Member* tail = nullptr;
  };

  List& first_list() { return new_.is_empty() ? old_ : new_; }

  List new_;
  List old_;
  List skipped_new_;
  List skipped_old_;
};

}  // namespace ipoib
