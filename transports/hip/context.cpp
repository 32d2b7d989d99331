#include "transports/hip/context.hpp"

#include <bit>
#include <map>
#include <mutex>

#include "transports/hip/calls.hpp"

namespace stretto::detail {

#ifdef STRETTO_CONTEXTS_HAVE_IDS

Context Context::current() {
  const ThreadContext context = thread_context();
  unsigned long long id = 0;
  return {read_context_id(context, id) ? std::bit_cast<void*>(context) : nullptr, id};
}

bool Context::is_alive() const {
  unsigned long long id = 0;
  return witness_ == nullptr ||
         (read_context_id(std::bit_cast<ThreadContext>(witness_), id) && id == id_);
}

#else

// These runtimes do not number their contexts, so a byte that goes with one stands for it.
namespace {

bool read_allocation_id(void* memory, std::uint64_t& id) {
  hipPointer_attribute attribute = HIP_POINTER_ATTRIBUTE_BUFFER_ID;
  void* place = &id;
  return succeeds(
      hipDrvPointerGetAttributes(1, &attribute, &place, std::bit_cast<hipDeviceptr_t>(memory)));
}

}  // namespace

Context Context::current() {
  static std::mutex mutex;
  static auto& known = *new std::map<ThreadContext, Context>;
  const std::scoped_lock lock(mutex);
  Context& context = known.try_emplace(thread_context(), Context(nullptr, 0)).first->second;
  if (context.witness_ != nullptr && context.is_alive()) return context;
  Context made(nullptr, 0);
  if (!succeeds(hipMalloc(&made.witness_, 1)) || !read_allocation_id(made.witness_, made.id_))
    made.witness_ = nullptr;
  return context = made;
}

bool Context::is_alive() const {
  std::uint64_t id = 0;
  return witness_ == nullptr || (read_allocation_id(witness_, id) && id == id_);
}

#endif

}  // namespace stretto::detail
