// Not a collective, but the least that two ranks must do for one: write the output from memory that
// is already theirs, and wait for one cache line from the peer if they need its data at once.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>

#include "bench/stretto_contender.hpp"
#include "support/file_descriptor.hpp"

namespace bench {

class FloorContender : public StrettoContender {
 public:
  static constexpr bool gives_results = false;

  FloorContender(stretto::Communicator& comm, const std::string& shared_file)
      : StrettoContender(comm), rank_(comm.rank()) {
    const stretto::detail::FileDescriptor file(open(shared_file.c_str(), O_RDWR | O_CREAT, 0600));
    void* memory =
        file && ftruncate(file.get(), sizeof(Lines)) == 0
            ? mmap(nullptr, sizeof(Lines), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)
            : MAP_FAILED;
    if (memory == MAP_FAILED) throw std::runtime_error("cannot map " + shared_file);
    lines_ = static_cast<Lines*>(memory);
  }

  template <class T>
  void call(Workload<T>& work) {
    const Op op = work.which().op;
    if (op == Op::ping_pong) {
      if (rank_ == 0) post();
      await_peer();
      fill_output(work);
      if (rank_ == 1) post();
      return;
    }
    // With a root, the ranks that only give can run ahead.
    if (op != Op::bcast && op != Op::scatter && op != Op::gather && op != Op::reduce) {
      post();
      await_peer();
    }
    if (work.takes() && (op != Op::bcast || rank_ != 0)) fill_output(work);
  }

 private:
  struct alignas(128) Line {
    std::atomic<std::uint64_t> round;
  };
  using Lines = std::array<Line, 2>;

  void post() { (*lines_)[rank_].round.store(++posted_, std::memory_order_release); }
  void await_peer() {
    ++awaited_;
    while ((*lines_)[1 - rank_].round.load(std::memory_order_acquire) < awaited_) {
    }
  }

  template <class T>
  void fill_output(Workload<T>& work) {
    if (work.in.data() == work.out.data()) {
      std::fill(work.out.begin(), work.out.end(), T{});
      return;
    }
    constexpr std::size_t line_count = 64 / sizeof(T);
    for (std::size_t done = 0; done < work.out.size(); done += work.in.size()) {
      const std::size_t count = std::min(work.in.size(), work.out.size());
      // Both ends alike within a line, since memcpy can otherwise be four times slower.
      const std::size_t start = done / line_count * line_count;
      std::memcpy(&work.out[start], work.in.data(), count * sizeof(T));
    }
  }

  int rank_;
  Lines* lines_;
  std::uint64_t posted_ = 0;
  std::uint64_t awaited_ = 0;
};

}  // namespace bench
