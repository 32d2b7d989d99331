#pragma once

#include "arrays.hpp"

namespace stretto::python {

/// Keeps an operation's arrays alive until it has ended.
class Request {
 public:
  Request(std::shared_ptr<stretto_comm> comm, stretto_request* request, Buffers buffers)
      : comm_(std::move(comm)), request_(request), buffers_(std::move(buffers)) {}
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  ~Request() {
    const nb::error_scope pending;  // an exception may be on its way through the caller
    {
      const nb::gil_scoped_release released;
      int is_finished = 0;
      // Peers may be waiting for a program that has ended, perhaps by an exception.
      if (Py_IsInitialized() == 0 && stretto_test(request_, &is_finished, nullptr) == STRETTO_OK &&
          is_finished == 0) {
        stretto_abort(comm_.get(), "Python exited with a request in flight");
      }
      stretto_request_free(request_);
    }
    // A destructor cannot raise, so an interrupt is posted again.
    if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0) {
      PyErr_Clear();
      PyErr_SetInterrupt();
    }
    if (PyErr_Occurred() != nullptr) PyErr_WriteUnraisable(nullptr);
  }

  bool test() {
    int is_finished = 0;
    call([&] { return stretto_test(request_, &is_finished, nullptr); });
    return is_finished != 0;
  }

  stretto_status wait() {
    stretto_status status{};
    call([&] { return stretto_wait(request_, &status); });
    return status;
  }

  [[nodiscard]] stretto_request* handle() const { return request_; }

 private:
  std::shared_ptr<stretto_comm> comm_;
  stretto_request* request_;
  Buffers buffers_;
};

class PersistentRequest : public Request {
 public:
  PersistentRequest(std::shared_ptr<Connection> connection, std::shared_ptr<stretto_comm> comm,
                    stretto_request* request, Buffers buffers)
      : Request(std::move(comm), request, std::move(buffers)), connection_(std::move(connection)) {}

  PersistentRequest& start() {
    connection_->use([&](stretto_comm*) { return stretto_start(handle()); });
    return *this;
  }

 private:
  std::shared_ptr<Connection> connection_;
};

}  // namespace stretto::python
