#include "bindings/mpi/datatypes.hpp"

#include <bit>
#include <climits>
#include <initializer_list>
#include <mutex>
#include <stretto/mpi.hpp>

#include "bindings/mpi/errors.hpp"

namespace stretto::preload {
namespace {

using detail::check_mpi;

constexpr unsigned arithmetic =
    1U << STRETTO_SUM | 1U << STRETTO_PRODUCT | 1U << STRETTO_MIN | 1U << STRETTO_MAX;
constexpr unsigned bitwise = 1U << STRETTO_BIT_AND | 1U << STRETTO_BIT_OR | 1U << STRETTO_BIT_XOR;
constexpr unsigned logical =
    1U << STRETTO_LOGICAL_AND | 1U << STRETTO_LOGICAL_OR | 1U << STRETTO_LOGICAL_XOR;

/// The stretto_type of 1, 2, 4 and 8 bytes.
using Family = std::array<stretto_type, 4>;
constexpr Family signed_integers{STRETTO_I8, STRETTO_I16, STRETTO_I32, STRETTO_I64};
constexpr Family unsigned_integers{STRETTO_U8, STRETTO_U16, STRETTO_U32, STRETTO_U64};
constexpr Family floats{STRETTO_OPAQUE, STRETTO_OPAQUE, STRETTO_F32, STRETTO_F64};

void learn(const Family& family, unsigned operators, std::initializer_list<MPI_Datatype> types,
           unsigned parts = 1) {
  for (MPI_Datatype type : types) {
    int bytes = 0;
    if (type != MPI_DATATYPE_NULL) check_mpi(PMPI_Type_size(type, &bytes), "MPI_Type_size");
    const unsigned part_bytes = bytes / parts;
    if (!std::has_single_bit(part_bytes) || part_bytes > 8) continue;
    const stretto_type code = family[std::countr_zero(part_bytes)];
    if (code == STRETTO_OPAQUE) continue;
    slot_of(type) = {type, static_cast<std::uint8_t>(bytes), static_cast<std::uint8_t>(code),
                     static_cast<std::uint8_t>(parts), static_cast<std::uint16_t>(operators)};
  }
}

int combiner_of(MPI_Datatype type) {
  int combiner = 0;
#if MPI_VERSION >= 4
  // The classic calls refuse a type that was made with large counts.
  MPI_Count unused = 0;
  check_mpi(PMPI_Type_get_envelope_c(type, &unused, &unused, &unused, &unused, &combiner),
            "MPI_Type_get_envelope_c");
#else
  int unused = 0;
  check_mpi(PMPI_Type_get_envelope(type, &unused, &unused, &unused, &combiner),
            "MPI_Type_get_envelope");
#endif
  return combiner;
}

bool is_predefined(int combiner) {
  return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_REAL ||
         combiner == MPI_COMBINER_F90_COMPLEX || combiner == MPI_COMBINER_F90_INTEGER;
}

/// Having no gaps is not enough, since a type may list its parts in any order.
bool keeps_order(MPI_Datatype type) {
  const int combiner = combiner_of(type);
  if (combiner != MPI_COMBINER_CONTIGUOUS && combiner != MPI_COMBINER_DUP) {
    return is_predefined(combiner);
  }
  int count = 0;
  MPI_Aint address = 0;
  MPI_Datatype part = MPI_DATATYPE_NULL;
#if MPI_VERSION >= 4
  MPI_Count large_count = 0;
  check_mpi(PMPI_Type_get_contents_c(type, 1, 0, 1, 1, &count, &address, &large_count, &part),
            "MPI_Type_get_contents_c");
#else
  check_mpi(PMPI_Type_get_contents(type, 1, 0, 1, &count, &address, &part),
            "MPI_Type_get_contents");
#endif
  const bool is_dense = layout_of(part).is_dense;
  if (!is_predefined(combiner_of(part))) check_mpi(PMPI_Type_free(&part), "MPI_Type_free");
  return is_dense;
}

/// Any number of elements as one, for calls whose count is an int.
class WholeType {
 public:
  WholeType(std::size_t count, MPI_Datatype element) {
    constexpr std::size_t chunk = std::size_t{1} << 30;
    std::array<MPI_Datatype, 2> parts{MPI_DATATYPE_NULL, element};
    check_mpi(PMPI_Type_contiguous(chunk, element, parts.data()), "MPI_Type_contiguous");
    const std::array counts{static_cast<int>(count / chunk), static_cast<int>(count % chunk)};
    const std::array<MPI_Aint, 2> offsets{
        0, static_cast<MPI_Aint>(count / chunk * chunk) * layout_of(element).extent};
    const int skipped = count < chunk ? 1 : 0;
    check_mpi(PMPI_Type_create_struct(2 - skipped, &counts[skipped], &offsets[skipped],
                                      &parts[skipped], &type_),
              "MPI_Type_create_struct");
    check_mpi(PMPI_Type_free(parts.data()), "MPI_Type_free");
    check_mpi(PMPI_Type_commit(&type_), "MPI_Type_commit");
  }
  WholeType(const WholeType&) = delete;
  WholeType& operator=(const WholeType&) = delete;
  ~WholeType() { PMPI_Type_free(&type_); }

  [[nodiscard]] MPI_Datatype get() const { return type_; }

 private:
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

/// MPI_Pack stops at 2 GiB, and in some MPIs refuses MPI_BOTTOM. A message has neither limit.
bool needs_message(const Elements& elements) {
  return elements.bytes > INT_MAX || elements.buffer == MPI_BOTTOM;
}

void send_to_self(const Elements& from, const Elements& to) {
  const WholeType sent(from.count, from.type);
  const WholeType received(to.count, to.type);
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  check_mpi(PMPI_Sendrecv(from.buffer, 1, sent.get(), 0, 0, to.buffer, 1, received.get(), 0, 0,
                          private_self(), MPI_STATUS_IGNORE),
            "MPI_Sendrecv");
}

}  // namespace

// The operators of each type are those that the MPI standard defines on it.
void learn_predefined_types() {
  learn(signed_integers, arithmetic | bitwise | logical,
        {MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_INT8_T, MPI_INT16_T,
         MPI_INT32_T, MPI_INT64_T});
  learn(unsigned_integers, arithmetic | bitwise | logical,
        {MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UNSIGNED_LONG,
         MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T});
  learn(signed_integers, arithmetic | bitwise, {MPI_AINT, MPI_OFFSET, MPI_COUNT, MPI_INTEGER});
  learn(unsigned_integers, bitwise, {MPI_BYTE});
  learn(unsigned_integers, logical, {MPI_C_BOOL, MPI_CXX_BOOL});
  learn(unsigned_integers, 0, {MPI_CHAR, MPI_CHARACTER, MPI_LOGICAL, MPI_PACKED});
  learn(floats, arithmetic, {MPI_FLOAT, MPI_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION});
  learn(floats, 1U << STRETTO_SUM,
        {MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX, MPI_CXX_DOUBLE_COMPLEX,
         MPI_COMPLEX, MPI_DOUBLE_COMPLEX},
        2);
#ifdef MPI_INTEGER8  // an MPI built without Fortran lacks these
  learn(signed_integers, arithmetic | bitwise,
        {MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8});
  learn(floats, arithmetic, {MPI_REAL4, MPI_REAL8});
  learn(floats, 1U << STRETTO_SUM, {MPI_COMPLEX8, MPI_COMPLEX16}, 2);
#endif
}

Layout ask_for_layout(MPI_Datatype type) {
  if (type == MPI_DATATYPE_NULL) refuse(MPI_ERR_TYPE);
  MPI_Count bytes = 0;
  MPI_Aint lower_bound = 0;
  MPI_Aint extent = 0;
  check_mpi(PMPI_Type_size_x(type, &bytes), "MPI_Type_size_x");
  check_mpi(PMPI_Type_get_extent(type, &lower_bound, &extent), "MPI_Type_get_extent");
  return {static_cast<std::size_t>(bytes), extent,
          bytes == 0 || (lower_bound == 0 && extent == bytes && keeps_order(type))};
}

// Among like machines, MPI's packed form is the data's bytes end to end.
void pack(Elements elements, void* packed) {
  if (elements.bytes == 0) return;
  if (needs_message(elements)) {
    send_to_self(elements, {packed, elements.bytes, MPI_PACKED, elements.bytes});
    return;
  }
  int position = 0;
  check_mpi(PMPI_Pack(elements.buffer, static_cast<int>(elements.count), elements.type, packed,
                      static_cast<int>(elements.bytes), &position, private_self()),
            "MPI_Pack");
}

void unpack(const void* packed, Elements elements) {
  if (elements.bytes == 0) return;
  if (needs_message(elements)) {
    send_to_self({const_cast<void*>(packed), elements.bytes, MPI_PACKED, elements.bytes}, elements);
    return;
  }
  int position = 0;
  check_mpi(PMPI_Unpack(packed, static_cast<int>(elements.bytes), &position, elements.buffer,
                        static_cast<int>(elements.count), elements.type, private_self()),
            "MPI_Unpack");
}

}  // namespace stretto::preload
