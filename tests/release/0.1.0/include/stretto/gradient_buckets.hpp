#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "stretto/communicator.hpp"
#include "stretto/error.hpp"

namespace stretto {

/// All-reduces many small tensors as a few large ones, while the rest are still being computed.
///
/// Each step calls `ready` once for every tensor, in any order, and then `wait`. A bucket starts
/// once it and all before it are full, so list the tensors in the order in which they get ready.
/// The results do not depend on that order, or on the size of a bucket.
template <class T>
class GradientBuckets {
 public:
  static constexpr std::size_t default_bucket_bytes = std::size_t{1} << 20;

  /// Collective. The tensors have the same lengths on all ranks, and must outlive this object.
  GradientBuckets(Communicator& comm, const std::vector<std::span<T>>& tensors,
                  Operator op = average, std::size_t bucket_bytes = default_bucket_bytes)
      : comm_(comm.duplicate()) {
    for (const std::span<T> tensor : tensors) {
      if (buckets_.empty() || (buckets_.back().count + tensor.size()) * sizeof(T) > bucket_bytes) {
        buckets_.emplace_back();
      }
      Bucket& bucket = buckets_.back();
      places_.push_back({tensor, buckets_.size() - 1, bucket.count});
      bucket.count += tensor.size();
      ++bucket.tensors;
    }
    for (Bucket& bucket : buckets_) {
      bucket.memory = comm_.allocate<T>(bucket.count);
      bucket.request = comm_.persistent().all_reduce(bucket.memory, op);
    }
  }

  /// Takes a copy of this tensor's values, and advances the buckets that are under way.
  void ready(std::size_t tensor) {
    if (tensor >= places_.size()) refuse("ready", tensor, "does not exist");
    Place& place = places_[tensor];
    if (place.is_ready) refuse("ready", tensor, "is ready already");
    place.is_ready = true;
    std::copy(place.tensor.begin(), place.tensor.end(), start_of(place));
    ++buckets_[place.bucket].ready;
    while (started_ < buckets_.size() && buckets_[started_].ready == buckets_[started_].tensors) {
      buckets_[started_++].request.start();
    }
    if (started_ != 0) buckets_[started_ - 1].request.test();
  }

  /// Ends the step: every tensor then holds its result.
  void wait() {
    for (std::size_t tensor = 0; tensor < places_.size(); ++tensor) {
      if (!places_[tensor].is_ready) refuse("wait", tensor, "is not ready");
    }
    for (Place& place : places_) {
      Bucket& bucket = buckets_[place.bucket];
      if (std::exchange(bucket.ready, 0) != 0) bucket.request.wait();
      std::copy_n(start_of(place), place.tensor.size(), place.tensor.begin());
      place.is_ready = false;
    }
    started_ = 0;
  }

 private:
  struct Place {
    std::span<T> tensor;
    std::size_t bucket;
    std::size_t offset;
    bool is_ready = false;
  };

  struct Bucket {
    std::size_t count = 0;
    std::size_t tensors = 0;
    std::size_t ready = 0;
    Buffer<T> memory;
    PersistentRequest request;  // after its memory, so that it ends first
  };

  [[noreturn]] static void refuse(std::string call, std::size_t tensor, const char* problem) {
    throw Error(
        ErrorCode::invalid_argument,
        call.append(": tensor ").append(std::to_string(tensor)).append(" ").append(problem));
  }

  T* start_of(const Place& place) { return buckets_[place.bucket].memory.data() + place.offset; }

  /// Of its own, since the caller's collectives may fall between different buckets on each rank.
  Communicator comm_;
  std::vector<Place> places_;
  std::vector<Bucket> buckets_;
  std::size_t started_ = 0;
};

}  // namespace stretto
