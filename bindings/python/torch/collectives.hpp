// Each collective on tensors, in the form that its handle has. A list with a tensor for each rank
// and one tensor with a block for each rank are the same thing here.
#pragma once

#include <algorithm>

#include "tensors.hpp"

namespace stretto::pytorch::collectives {

using Use = Flat::Use;
using Counts = std::vector<std::size_t>;

inline bool are_equal(const Counts& counts) {
  return std::adjacent_find(counts.begin(), counts.end(), std::not_equal_to()) == counts.end();
}

inline stretto_blocks blocks_of(const Counts& counts) { return {counts.data(), nullptr}; }

inline void check_holds_blocks(stretto_comm* comm, const Flat& all, const Flat& one) {
  TORCH_CHECK_VALUE(are_equal(all.counts()) && all.count() == one.count() * stretto_size(comm),
                    "stretto: ", all.count(), " elements are not ", stretto_size(comm),
                    " blocks of ", one.count());
}

inline void broadcast(stretto_comm* comm, const at::Tensor& tensor, int root) {
  const bool gives = stretto_rank(comm) == root;
  const Flat data(tensor, gives ? Use::read : Use::write);
  check(stretto_bcast(comm, gives ? const_cast<void*>(data.data()) : data.target(), data.count(),
                      data.type(), root, nullptr));
  if (!gives) data.store();
}

inline void all_reduce(stretto_comm* comm, const at::Tensor& tensor, stretto_operator op) {
  const Flat data(tensor, Use::both, &op);
  void* target = data.target();
  check(stretto_all_reduce(comm, target, target, data.count(), data.type(), op, nullptr));
  data.store();
}

inline void reduce(stretto_comm* comm, const at::Tensor& tensor, stretto_operator op, int root) {
  const Flat data(tensor, Use::both, &op);
  void* target = data.target();
  check(stretto_reduce(comm, target, target, data.count(), data.type(), op, root, nullptr));
  if (stretto_rank(comm) == root) data.store();
}

inline void all_gather(stretto_comm* comm, at::TensorList outputs, const at::Tensor& input) {
  const Flat in(input, Use::read);
  const Flat out(outputs, Use::write);
  if (const Counts counts = out.counts(); !are_equal(counts)) {
    check(stretto_all_gather_v(comm, in.data(), in.count(), out.target(), blocks_of(counts),
                               in.type(), nullptr));
  } else {
    check_holds_blocks(comm, out, in);
    check(stretto_all_gather(comm, in.data(), out.target(), in.count(), in.type(), nullptr));
  }
  out.store();
}

/// Every rank gathers all the entries, and adds them up in rank order.
inline void sum_sparse(stretto_comm* comm, const at::Tensor& tensor) {
  const at::Tensor own = tensor.coalesce();
  const std::int64_t own_entries = own._nnz();
  std::vector<std::int64_t> entries(stretto_size(comm));
  check(stretto_all_gather(comm, &own_entries, entries.data(), 1, STRETTO_I64, nullptr));
  const auto from_all = [&](const at::Tensor& rows) {
    std::vector<std::int64_t> shape = rows.sizes().vec();
    shape[0] = c10::sum_integers(entries);
    at::Tensor all = at::empty(shape, rows.options());
    all_gather(comm, all.split_with_sizes(entries), rows);
    return all;
  };
  const at::Tensor indices = from_all(own._indices().t()).t();
  const at::Tensor values = from_all(own._values());
  tensor.copy_(at::sparse_coo_tensor(indices, values, own.sizes(), own.options()).coalesce());
}

inline void gather(stretto_comm* comm, at::TensorList outputs, const at::Tensor& input, int root) {
  const Flat in(input, Use::read);
  const Flat out(outputs, Use::write);
  if (stretto_rank(comm) == root) check_holds_blocks(comm, out, in);
  check(stretto_gather(comm, in.data(), out.target(), in.count(), in.type(), root, nullptr));
  out.store();
}

inline void scatter(stretto_comm* comm, const at::Tensor& output, at::TensorList inputs, int root) {
  const Flat in(inputs, Use::read);
  const Flat out(output, Use::write);
  if (stretto_rank(comm) == root) check_holds_blocks(comm, in, out);
  check(stretto_scatter(comm, in.data(), out.target(), out.count(), out.type(), root, nullptr));
  out.store();
}

inline void reduce_scatter(stretto_comm* comm, const at::Tensor& output, at::TensorList inputs,
                           stretto_operator op) {
  const Flat in(inputs, Use::read, &op);
  const Flat out(output, Use::write, &op);
  if (const Counts counts = in.counts(); !are_equal(counts)) {
    check(stretto_reduce_scatter_v(comm, in.data(), blocks_of(counts), out.target(), out.count(),
                                   out.type(), op, nullptr));
  } else {
    check_holds_blocks(comm, in, out);
    check(stretto_reduce_scatter(comm, in.data(), out.target(), out.count(), out.type(), op,
                                 nullptr));
  }
  out.store();
}

/// A rank cannot tell from its own blocks whether those of the others are equal.
inline void all_to_all(stretto_comm* comm, at::TensorList outputs, at::TensorList inputs,
                       const Counts& output_counts, const Counts& input_counts) {
  const Flat in(inputs, Use::read);
  const Flat out(outputs, Use::write);
  check(stretto_all_to_all_v(comm, in.data(), blocks_of(input_counts), out.target(),
                             blocks_of(output_counts), in.type(), nullptr));
  out.store();
}

struct Parcel {
  at::Tensor tensor;
  int peer;
  bool is_sent;
};

/// Enqueues messages as one batch.
inline void exchange(stretto_comm* comm, const std::vector<Parcel>& parcels) {
  std::vector<Flat> flats;
  flats.reserve(parcels.size());
  for (const Parcel& parcel : parcels) {
    flats.emplace_back(parcel.tensor, parcel.is_sent ? Use::read : Use::write);
  }
  check(stretto_batch_begin());
  try {
    for (std::size_t i = 0; i < parcels.size(); ++i) {
      const Flat& flat = flats[i];
      check(parcels[i].is_sent ? stretto_send(comm, flat.data(), flat.count(), flat.type(),
                                              parcels[i].peer, 0, nullptr)
                               : stretto_recv(comm, flat.target(), flat.count(), flat.type(),
                                              parcels[i].peer, 0, nullptr, nullptr));
    }
  } catch (...) {
    stretto_batch_end();
    throw;
  }
  check(stretto_batch_end());
  for (std::size_t i = 0; i < parcels.size(); ++i) {
    if (!parcels[i].is_sent) flats[i].store();
  }
}

}  // namespace stretto::pytorch::collectives
