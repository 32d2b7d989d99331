// c10d::Backend: checks each call's arguments, and hands it to the queue.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "collectives.hpp"
#include "connection.hpp"

namespace stretto::pytorch {

class Backend : public c10d::Backend {
  using Handle = c10::intrusive_ptr<c10d::Work>;
  using Lists = std::vector<Tensors>;
  using Op = c10d::OpType;
  using Counts = collectives::Counts;
  using Parcels = std::vector<collectives::Parcel>;

 public:
  /// `known_as` is the name by which the program asked for it.
  Backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size, Milliseconds timeout,
          const char* known_as, bool may_enqueue)
      : c10d::Backend(rank, size),
        store_(std::move(store)),
        known_as_(known_as),
        may_enqueue_(may_enqueue),
        options_(c10::make_intrusive<Options>("stretto", timeout)),
        timeout_(timeout),
        connection_(Connection::open(store_, rank, size, timeout, may_enqueue)) {
    init();
  }

  // NOLINTNEXTLINE(readability-const-return-type)
  [[nodiscard]] const std::string getBackendName() const override { return "stretto"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
  void setTimeout(Milliseconds timeout) override {
    connection_->messages.set_timeout(timeout);
    timeout_ = options_->timeout = timeout;
  }
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return calls_; }

  void abort() override { connection_->abort("its process group was aborted"); }
  void shutdown() override { connection_->stop(timeout_); }

  // With a bound device, torch would make new groups by a method that only NCCL has.
  [[nodiscard]] bool supportsSplitting() const override { return !getBoundDeviceId(); }
  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) override {
    return subgroup(store, ranks, options);
  }

  // The excluded ranks make no call, and may be dead or alive.
  [[nodiscard]] bool supportsShrinking() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<std::int64_t>& excluded, int /*flags*/,
                                           const c10::intrusive_ptr<Options>& options) override {
    std::vector<int> ranks(size_);
    std::iota(ranks.begin(), ranks.end(), 0);
    for (const std::int64_t rank : excluded) std::erase(ranks, rank);
    const std::string prefix = "without/" + c10::Join(",", excluded);
    return subgroup(c10::make_intrusive<c10d::PrefixStore>(prefix, store_), ranks, options);
  }

  Handle barrier(const c10d::BarrierOptions& options) override {
    return submit({Op::BARRIER, "barrier", {}}, options, {},
                  [](stretto_comm* comm) { check(stretto_barrier(comm, nullptr)); });
  }

  // Any timeout names the ranks that are missing.
  void monitoredBarrier(const c10d::BarrierOptions& options, bool /*names_all*/) override {
    barrier(options)->wait();
  }

  Handle broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return submit({Op::BROADCAST, "broadcast", tensors}, options, tensors,
                  [tensor = only(tensors), root = root_of(options)](stretto_comm* comm) {
                    collectives::broadcast(comm, tensor, root);
                  });
  }

  Handle allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    if (tensors.size() == 1 && tensors[0].is_sparse()) return allreduce_sparse(tensors, options);
    only(tensors);
    return all_reduce_each(Op::ALLREDUCE, tensors, options);
  }

  Handle allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    TORCH_CHECK_VALUE(tensors.size() == 1 && options.reduceOp.op_ == c10d::ReduceOp::SUM,
                      "stretto: a sparse all_reduce takes one tensor, and only SUM");
    return submit(
        {Op::_ALLREDUCE_SPARSE, "sparse_all_reduce", tensors}, options, tensors,
        [tensor = tensors[0]](stretto_comm* comm) { collectives::sum_sparse(comm, tensor); });
  }

  Handle allreduce_coalesced(Tensors& tensors,
                             const c10d::AllreduceCoalescedOptions& options) override {
    return all_reduce_each(Op::ALLREDUCE_COALESCED, tensors, options);
  }

  Handle reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    return submit({Op::REDUCE, "reduce", tensors}, options, tensors,
                  [tensor = only(tensors), op = operator_of(options.reduceOp, tensors),
                   root = root_of(options)](stretto_comm* comm) {
                    collectives::reduce(comm, tensor, op, root);
                  });
  }

  Handle allgather(Lists& outputs, Tensors& inputs,
                   const c10d::AllgatherOptions& options) override {
    const Tensors& list = per_rank(outputs, only(inputs));
    return submit({Op::ALLGATHER, "all_gather", inputs}, options, list,
                  [list, input = inputs[0]](stretto_comm* comm) {
                    collectives::all_gather(comm, list, input);
                  });
  }

  Handle allgather_coalesced(Lists& outputs, Tensors& inputs,
                             const c10d::AllgatherOptions& options) override {
    TORCH_CHECK_VALUE(std::ssize(outputs) == size_,
                      "stretto: one output list for each rank is needed");
    Lists lists(inputs.size());
    Tensors results;
    for (const Tensors& from_rank : outputs) {
      check_pairs(from_rank, inputs);
      for (std::size_t i = 0; i < inputs.size(); ++i) lists[i].push_back(from_rank[i]);
      results.insert(results.end(), from_rank.begin(), from_rank.end());
    }
    return submit({Op::ALLGATHER_COALESCED, "all_gather", inputs}, options, results,
                  [lists, inputs](stretto_comm* comm) {
                    for (std::size_t i = 0; i < inputs.size(); ++i)
                      collectives::all_gather(comm, lists[i], inputs[i]);
                  });
  }

  Handle _allgather_base(at::Tensor& output, at::Tensor& input,
                         const c10d::AllgatherOptions& options) override {
    Tensors outputs{output};
    Tensors inputs{input};
    return allgather_into_tensor_coalesced(outputs, inputs, options);
  }

  Handle allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::AllgatherOptions& options) override {
    check_pairs(outputs, inputs);
    return submit({Op::_ALLGATHER_BASE, "all_gather", inputs}, options, outputs,
                  [outputs, inputs](stretto_comm* comm) {
                    for (std::size_t i = 0; i < inputs.size(); ++i)
                      collectives::all_gather(comm, outputs[i], inputs[i]);
                  });
  }

  Handle gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    const int root = root_of(options);
    const Tensors list = rank_ == root ? per_rank(outputs, only(inputs)) : Tensors();
    return submit_gather(list, only(inputs), root, options);
  }

  // Newer releases call this, and older ones do not declare it.
  // NOLINTNEXTLINE(modernize-use-override)
  Handle gather_into_tensor(at::Tensor& output, at::Tensor& input,
                            const c10d::GatherOptions& options) {
    const int root = root_of(options);
    const Tensors list = rank_ == root ? Tensors{output} : Tensors();
    check_alike(list, input);
    return submit_gather(list, input, root, options);
  }

  Handle scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) override {
    const int root = root_of(options);
    const Tensors list = rank_ == root ? per_rank(inputs, only(outputs)) : Tensors();
    return submit({Op::SCATTER, "scatter", list}, options, outputs,
                  [output = only(outputs), list, root](stretto_comm* comm) {
                    collectives::scatter(comm, output, list, root);
                  });
  }

  Handle reduce_scatter(Tensors& outputs, Lists& inputs,
                        const c10d::ReduceScatterOptions& options) override {
    const Tensors& list = per_rank(inputs, only(outputs));
    return submit({Op::REDUCE_SCATTER, "reduce_scatter", list}, options, outputs,
                  [output = outputs[0], list, op = operator_of(options.reduceOp, outputs)](
                      stretto_comm* comm) { collectives::reduce_scatter(comm, output, list, op); });
  }

  Handle _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& options) override {
    Tensors outputs{output};
    Tensors inputs{input};
    return reduce_scatter_tensor_coalesced(outputs, inputs, options);
  }

  Handle reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::ReduceScatterOptions& options) override {
    check_pairs(outputs, inputs);
    return submit(
        {Op::_REDUCE_SCATTER_BASE, "reduce_scatter", inputs}, options, outputs,
        [outputs, inputs, op = operator_of(options.reduceOp, outputs)](stretto_comm* comm) {
          for (std::size_t i = 0; i < inputs.size(); ++i)
            collectives::reduce_scatter(comm, outputs[i], inputs[i], op);
        });
  }

  Handle alltoall(Tensors& outputs, Tensors& inputs,
                  const c10d::AllToAllOptions& options) override {
    TORCH_CHECK_VALUE(std::ssize(inputs) == size_, "stretto: one input for each rank is needed");
    check_pairs(outputs, inputs);
    check_alike(inputs, inputs[0]);
    Counts output_counts(size_);
    Counts input_counts(size_);
    for (int rank = 0; rank < size_; ++rank) {
      output_counts[rank] = outputs[rank].numel();
      input_counts[rank] = inputs[rank].numel();
    }
    return submit({Op::ALLTOALL, "all_to_all", inputs}, options, outputs, [=](stretto_comm* comm) {
      collectives::all_to_all(comm, outputs, inputs, output_counts, input_counts);
    });
  }

  Handle alltoall_base(at::Tensor& output, at::Tensor& input,
                       std::vector<std::int64_t>& output_rows,
                       std::vector<std::int64_t>& input_rows,
                       const c10d::AllToAllOptions& options) override {
    check_alike(output, input);
    const Counts output_counts = counts_of(output, output_rows);
    const Counts input_counts = counts_of(input, input_rows);
    TORCH_CHECK_VALUE(
        !output_rows.empty() || !input_rows.empty() || output.numel() == input.numel(),
        "stretto: input and output differ in length");
    return submit({Op::ALLTOALL_BASE, "all_to_all", input}, options, {output},
                  [=](stretto_comm* comm) {
                    collectives::all_to_all(comm, output, input, output_counts, input_counts);
                  });
  }

  Handle send(Tensors& tensors, int destination, int tag) override {
    return post({Op::SEND, "send", only(tensors)}, destination, tag);
  }
  Handle recv(Tensors& tensors, int source, int tag) override {
    return post({Op::RECV, "recv", only(tensors)}, source, tag);
  }
  Handle recvAnysource(Tensors& tensors, int tag) override {
    return post({Op::RECVANYSOURCE, "recvAnySource", only(tensors)}, STRETTO_ANY_SOURCE, tag);
  }

  // Only in a graph, where a send waits for its receive unless they are in one batch. Elsewhere
  // batch_isend_irecv goes on giving a work for each message.
  [[nodiscard]] bool supportsCoalescing() const override {
    return connection_->queue->gpus().are_in_use() && is_capturing(current_gpu());
  }

  void startCoalescing() override {
    if (!supportsCoalescing()) c10d::Backend::startCoalescing();
    batch_.emplace();
  }

  Handle endCoalescing() override {
    Parcels parcels = std::exchange(batch_, {}).value_or(Parcels());
    Tensors tensors;
    for (const collectives::Parcel& parcel : parcels) tensors.push_back(parcel.tensor);
    // With none, the work is that of the collectives before it, and must be on their GPU.
    if (tensors.empty()) tensors.push_back(at::empty({0}, current_gpu()));
    return capture({Op::COALESCED, "coalesced", tensors}, std::move(parcels));
  }

 private:
  template <class CallOptions>
  Handle submit(const Call& call, const CallOptions& options, Tensors results, Body body) {
    ++calls_;
    // To the library zero is no limit, but a call that is given no time expires at once.
    const Milliseconds timeout =
        options.timeout.count() < 0 ? timeout_.load() : std::max(options.timeout, Milliseconds(1));
    at::Tensor weight;
    if constexpr (requires { options.reduceOp; }) weight = weight_on_gpu(options.reduceOp, results);
    return connection_->queue->submit({known_as_, call, std::move(results), std::move(body),
                                       options.asyncOp, timeout, std::move(weight)});
  }

  Handle post(const Call& call, int peer, int tag) {
    const at::Tensor& tensor = call.inputs.front();
    std::optional<Parcels> batch = std::exchange(batch_, {});  // torch ends none after an error
    connection_->queue->gpus().check();
    if (!is_capturing(tensor.device())) {
      TORCH_CHECK_VALUE(!batch, "stretto: a batch of messages in a graph takes only GPU tensors");
      return connection_->messages.post(known_as_, call, peer, tag);
    }
    TORCH_CHECK_VALUE(peer != STRETTO_ANY_SOURCE && tag == 0,
                      "stretto: a message in a graph needs a peer, and has no tag");
    const collectives::Parcel parcel{tensor, peer, call.type == Op::SEND};
    if (!batch) return capture(call, {parcel});
    batch->push_back(parcel);
    batch_ = std::move(batch);
    return nullptr;
  }

  /// Messages in a graph are enqueued, in order with the collectives.
  Handle capture(const Call& call, Parcels parcels) {
    return connection_->queue->submit({known_as_,
                                       call,
                                       call.inputs.vec(),
                                       [parcels = std::move(parcels)](stretto_comm* comm) {
                                         collectives::exchange(comm, parcels);
                                       },
                                       true,
                                       timeout_,
                                       {}});
  }

  [[nodiscard]] static c10::Device current_gpu() {
    return c10::impl::VirtualGuardImpl(c10::kCUDA).getDevice();
  }

  /// Null on a rank that is left out.
  c10::intrusive_ptr<c10d::Backend> subgroup(const c10::intrusive_ptr<c10d::Store>& store,
                                             const std::vector<int>& ranks,
                                             const c10::intrusive_ptr<Options>& options) {
    const auto place = std::find(ranks.begin(), ranks.end(), rank_);
    if (place == ranks.end()) return nullptr;
    return c10::make_intrusive<Backend>(
        store, static_cast<int>(place - ranks.begin()), static_cast<int>(ranks.size()),
        options ? options->timeout : timeout_.load(), known_as_, may_enqueue_);
  }

  Handle all_reduce_each(Op type, const Tensors& tensors, const c10d::AllreduceOptions& options) {
    check_pairs(tensors, tensors);
    return submit({type, "all_reduce", tensors}, options, tensors,
                  [tensors, op = operator_of(options.reduceOp, tensors)](stretto_comm* comm) {
                    for (const at::Tensor& tensor : tensors)
                      collectives::all_reduce(comm, tensor, op);
                  });
  }

  Handle submit_gather(const Tensors& list, const at::Tensor& input, int root,
                       const c10d::GatherOptions& options) {
    return submit(
        {Op::GATHER, "gather", input}, options, list,
        [list, input, root](stretto_comm* comm) { collectives::gather(comm, list, input, root); });
  }

  static void check_alike(at::TensorList tensors, const at::Tensor& model) {
    for (const at::Tensor& tensor : tensors) {
      TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && model.layout() == at::kStrided,
                        "stretto: only all_reduce takes a sparse tensor");
      TORCH_CHECK_VALUE(
          tensor.scalar_type() == model.scalar_type() && tensor.device() == model.device(),
          "stretto: a call's tensors must have one dtype and device, not ", model.toString(),
          " and ", tensor.toString());
    }
  }

  static void check_pairs(const Tensors& outputs, const Tensors& inputs) {
    TORCH_CHECK_VALUE(outputs.size() == inputs.size(), "stretto: ", outputs.size(), " outputs for ",
                      inputs.size(), " inputs");
    for (std::size_t i = 0; i < inputs.size(); ++i) check_alike(outputs[i], inputs[i]);
  }

  static const at::Tensor& only(const Tensors& tensors) {
    TORCH_CHECK_VALUE(tensors.size() == 1, "stretto: a call takes one tensor, not ",
                      tensors.size());
    check_alike(tensors, tensors[0]);
    return tensors[0];
  }

  const Tensors& per_rank(const Lists& lists, const at::Tensor& model) const {
    TORCH_CHECK_VALUE(lists.size() == 1 && std::ssize(lists[0]) == size_,
                      "stretto: the list must have a tensor for each of the ", size_, " ranks");
    check_alike(lists[0], model);
    return lists[0];
  }

  template <class CallOptions>
  int root_of(const CallOptions& options) const {
    TORCH_CHECK_VALUE(options.rootRank >= 0 && options.rootRank < size_, "stretto: root ",
                      options.rootRank, " is not in 0..", size_ - 1);
    return static_cast<int>(options.rootRank);
  }

  /// The elements that go to or come from each rank, given its rows.
  Counts counts_of(const at::Tensor& tensor, const std::vector<std::int64_t>& rows) const {
    c10d::checkSplitSizes(rows, tensor, size_);
    const std::int64_t row = tensor.size(0) == 0 ? 0 : tensor.numel() / tensor.size(0);
    Counts counts(size_, tensor.numel() / size_);
    for (std::size_t rank = 0; rank < rows.size(); ++rank) {
      TORCH_CHECK_VALUE(rows[rank] >= 0, "stretto: a split size is negative");
      counts[rank] = rows[rank] * row;
    }
    return counts;
  }

  c10::intrusive_ptr<c10d::Store> store_;
  const char* known_as_;
  bool may_enqueue_;
  c10::intrusive_ptr<Options> options_;
  std::atomic<Milliseconds> timeout_;
  std::shared_ptr<Connection> connection_;
  std::atomic<std::uint64_t> calls_ = 0;
  /// Of the thread that captures, while other threads may send.
  static inline thread_local std::optional<Parcels> batch_;
};

}  // namespace stretto::pytorch
