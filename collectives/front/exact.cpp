// Exact sums, for C++ and C.
#include "stretto/exact.hpp"

#include "collectives/devices/exact_terms.hpp"
#include "collectives/front/c_api.hpp"

using namespace stretto;
using namespace stretto::detail;

namespace {

static_assert(sizeof(ExactAccumulator) == sizeof(ExactSum) &&
              sizeof(stretto_exact_accumulator) == sizeof(ExactSum) &&
              std::is_trivially_copyable_v<ExactAccumulator>);

ExactSum& sum_in(void* words) { return *static_cast<ExactSum*>(words); }
const ExactSum& sum_in(const void* words) { return *static_cast<const ExactSum*>(words); }

void check_terms(const char* call, const Terms& terms) {
  if (terms.are_products && terms.x_count != terms.y_count)
    reject("{}: x has {} elements, but y has {}", call, terms.x_count, terms.y_count);
  if (terms.x_count > PTRDIFF_MAX / sizeof(double))
    reject("{}: {} is an impossible length", call, terms.x_count);
  if (terms.x_count != 0 && (terms.x == nullptr || (terms.are_products && terms.y == nullptr)))
    reject("{}: a buffer is null but has {} elements", call, terms.x_count);
}

void add_locally(ExactSum& sum, const Terms& terms) {
  check_terms(terms.are_products ? "add_products" : "add", terms);
  add_from_anywhere(sum, terms, [] { return timeout_of({}); });
}

void round_as(stretto_type type, const ExactSum& sum, void* result) {
  const auto store_result = [result](auto rounded) {
    std::memcpy(result, &rounded, sizeof rounded);
  };
  type == STRETTO_F64 ? store_result(sum.round<double>()) : store_result(sum.round<float>());
}

void sum_over_ranks(Group& group, Terms terms, const Additions& additions, void* result) {
  const char* name = terms.are_products ? "exact_dot" : "exact_sum";
  group.check_process();
  check_terms(name, terms);
  if (additions.wire) reject("{}: an exact sum cannot be compressed", name);
  terms.stream = additions.stream;
  alignas(cache_line) ExactSum sum;
  try {
    add_from_anywhere(sum, terms, [&group] { return group.timeout(); });
  } catch (const Error& error) {
    // The other ranks would wait for this one's share.
    if (error.code() != ErrorCode::invalid_argument) group.abort(error.what());
    throw;
  }
  group.run_collective({.kind = STRETTO_ALL_REDUCE,
                        .type = STRETTO_EXACT_ACCUMULATOR,
                        .wire = STRETTO_EXACT_ACCUMULATOR,
                        .element_bytes = sizeof sum,
                        .input = &sum,
                        .input_count = 1,
                        .output = &sum,
                        .output_count = 1,
                        .op = {stretto::sum}});
  round_as(terms.type, sum, result);
}

stretto_type real_type(stretto_datatype type) {
  if (type != STRETTO_F64 && type != STRETTO_F32)
    reject("exact sums are of f64 or f32, not {}", type_of(type & 0xffU).name);
  return static_cast<stretto_type>(type);
}

Terms c_terms(const void* x, std::size_t count, stretto_datatype type) {
  return {.type = real_type(type), .may_use_gpu = program_may_use_gpu(), .x = x, .x_count = count};
}

Terms c_products(const void* x, const void* y, std::size_t count, stretto_datatype type) {
  Terms terms = c_terms(x, count, type);
  terms.are_products = true;
  terms.y = y;
  terms.y_count = count;
  return terms;
}

void c_sum_over_ranks(stretto_comm* comm, const Terms& terms, void* result) {
  Group& group = *Access::group(comm_of(comm));
  if (comm->is_persistent || comm->enqueuing != nullptr)
    reject("an exact sum returns its result, so it has no persistent or enqueued form");
  sum_over_ranks(group, terms, comm->additions, &required(static_cast<char*>(result), "result"));
}

}  // namespace

void ExactAccumulator::add(double term) noexcept { add_term(sum_in(&words_), term); }

void ExactAccumulator::add_float(float term) noexcept {
  add_from_host(sum_in(&words_), STRETTO_F32, &term, nullptr, 1);
}

void ExactAccumulator::add_terms(const Terms& terms) { add_locally(sum_in(&words_), terms); }

void ExactAccumulator::merge(const ExactAccumulator& other) noexcept {
  merge_exact_sums(&words_, &other.words_, &words_, 1);
}

void ExactAccumulator::round_to(double& result) const noexcept {
  result = sum_in(&words_).round<double>();
}

void ExactAccumulator::round_to(float& result) const noexcept {
  result = sum_in(&words_).round<float>();
}

void Blocking::sum_exactly(const Terms& terms, void* result) {
  sum_over_ranks(group_of(*group_), terms, additions_, result);
}

int stretto_exact_sum(stretto_comm* comm, const void* terms, size_t count, stretto_datatype type,
                      void* result) {
  return status_of([&] { c_sum_over_ranks(comm, c_terms(terms, count, type), result); });
}

int stretto_exact_dot(stretto_comm* comm, const void* x, const void* y, size_t count,
                      stretto_datatype type, void* result) {
  return status_of([&] { c_sum_over_ranks(comm, c_products(x, y, count, type), result); });
}

int stretto_exact_add(stretto_exact_accumulator* accumulator, const void* terms, size_t count,
                      stretto_datatype type) {
  return status_of([&] {
    add_locally(sum_in(&required(accumulator, "accumulator")), c_terms(terms, count, type));
  });
}

int stretto_exact_add_products(stretto_exact_accumulator* accumulator, const void* x, const void* y,
                               size_t count, stretto_datatype type) {
  return status_of([&] {
    add_locally(sum_in(&required(accumulator, "accumulator")), c_products(x, y, count, type));
  });
}

int stretto_exact_merge(stretto_exact_accumulator* accumulator,
                        const stretto_exact_accumulator* other) {
  return status_of([&] {
    merge_exact_sums(&required(accumulator, "accumulator"), &required(other, "other"), accumulator,
                     1);
  });
}

int stretto_exact_round(const stretto_exact_accumulator* accumulator, stretto_datatype type,
                        void* result) {
  return status_of([&] {
    round_as(real_type(type), sum_in(&required(accumulator, "accumulator")),
             &required(static_cast<char*>(result), "result"));
  });
}
