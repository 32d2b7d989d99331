#include "collectives/devices/recalls.hpp"

#include <utility>

#include "support/local_socket.hpp"

namespace stretto::detail {
namespace {

// A recall and its answer are both the allocation's number.

bool send_allocation(const FileDescriptor& socket, std::uint64_t allocation) {
  return restarting([&] {
           return send(socket.get(), &allocation, sizeof allocation, MSG_NOSIGNAL | MSG_DONTWAIT);
         }) == sizeof allocation;
}

/// Nothing if the other end has closed.
std::optional<std::uint64_t> receive_allocation(const FileDescriptor& socket) {
  std::uint64_t allocation = 0;
  const auto bytes =
      restarting([&] { return recv(socket.get(), &allocation, sizeof allocation, 0); });
  return bytes == sizeof allocation ? std::optional(allocation) : std::nullopt;
}

}  // namespace

Recaller::Recaller() : listener_(make_local_socket(SOCK_NONBLOCK)) {
  checked(at_address(process_id(), listener_, bind), "bind");
  checked(listen(listener_.get(), SOMAXCONN), "listen");
}

bool Recaller::recall(std::uint64_t allocation) {
  while (FileDescriptor borrower{
      restarting([&] { return accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC); })}) {
    if (is_same_user(borrower)) borrowers_.push_back(std::move(borrower));
  }
  bool is_back = errno == EAGAIN;  // otherwise some connection may still be in the queue
  // A send fails if the borrower has ended or is far behind, and the wait tells which.
  for (const FileDescriptor& borrower : borrowers_) send_allocation(borrower, allocation);
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
  std::erase_if(borrowers_, [&](const FileDescriptor& borrower) {
    while (await_input(borrower, deadline)) {
      const std::optional<std::uint64_t> answer = receive_allocation(borrower);
      if (!answer || answer == allocation) return !answer;
    }
    return is_back = false;
  });
  return is_back;
}

RecallListener::RecallListener(std::uint64_t owner, Unmap unmap) : socket_(make_local_socket()) {
  const timeval limit{1, 0};  // for an owner whose queue is full
  checked(setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit), "setsockopt");
  checked(restarting([&] { return at_address(owner, socket_, connect); }), "connect");
  if (!is_same_user(socket_)) raise(ErrorCode::system, "another user has a peer's socket");
  thread_ = std::thread([this, unmap = std::move(unmap)] {
    while (const std::optional<std::uint64_t> allocation = receive_allocation(socket_)) {
      unmap(allocation);
      send_allocation(socket_, *allocation);
    }
    unmap(std::nullopt);
    shutdown(socket_.get(), SHUT_WR);
  });
}

// The owner takes the end of the connection to mean that nothing is mapped, so that comes last.
RecallListener::~RecallListener() {
  shutdown(socket_.get(), SHUT_RD);
  thread_.join();
}

}  // namespace stretto::detail
