// What a thread has asked for since its outermost ncclGroupStart. Outside a group, each request is
// carried out at once.
#pragma once

#include <vector>

#include "bindings/nccl/errors.hpp"
#include "bindings/nccl/handles.hpp"
#include "stretto/device_communicator.hpp"

namespace stretto::nccl {

struct Operation {
  /// Makes the call of the C API, and returns its code.
  int (*enqueue)(stretto_comm* comm, const Operation& self);
  std::shared_ptr<Rank> rank;
  void* stream;
  const void* in;
  void* out;
  std::size_t count;
  stretto_type type;
  int peer;  // or the root
  stretto_operator op;
};

struct Creation {
  /// Where the handle goes, if one is wanted. It is stored at once, so that it can be aborted.
  ncclComm_t* result;
  int device;
  Rank::Connect connect;
  /// Those with one parent are made in order, and all others side by side.
  Rank* parent = nullptr;
  bool is_blocking = true;
};

class Group {
 public:
  static Group& of_this_thread();

  void start() { ++depth_; }
  /// ncclInProgress if a non-blocking creation has begun.
  ncclResult_t end();
  /// Like `end`, but nothing is carried out.
  void discard();
  /// The group's end throws the exception being handled, and carries out nothing.
  void spoil();

  void add(Operation operation);
  ncclResult_t add(Creation creation);
  void add_finish(std::shared_ptr<Rank> rank);
  /// Freeing a rank waits for the device, and so for calls that the group has yet to abort.
  void keep_until_end(std::shared_ptr<Rank> rank);

 private:
  struct Pending : Creation {
    std::shared_ptr<Rank> rank;
    ncclComm_t handle;
  };

  /// True at the outermost level.
  bool leave_level();
  void clear();
  ncclResult_t run_start_ups();
  void enqueue_operations() const;

  int depth_ = 0;
  std::exception_ptr failure_;
  std::vector<Pending> start_ups_;
  std::vector<Operation> operations_;
  std::vector<std::shared_ptr<Rank>> to_finish_;
  std::vector<std::shared_ptr<Rank>> kept_;
};

/// The body of an exported function that adds to this thread's group.
template <class Body>
ncclResult_t result_in_group(const char* function, Body body) noexcept {
  return result_of(function, [&] {
    Group& group = Group::of_this_thread();
    try {
      return body(group);
    } catch (...) {
      group.spoil();
      throw;
    }
  });
}

}  // namespace stretto::nccl
