! Exact sums over the ranks of an MPI communicator; see docs/exact.md. A module file suits only one
! compiler and one MPI, so compile this source with your program, and link with -lstretto.
module stretto_exact
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  use mpi_f08
  implicit none
  private
  public :: exact_sum, exact_dot, exact_accumulator, exact_all_reduce

  ! As in stretto/codes.h.
  integer, parameter :: word_count = 72
  integer(c_int64_t), parameter :: f32 = 11, f64 = 12

  ! GNU Fortran gives an empty section a negative extent, so extents are raised to this.
  integer(c_size_t), parameter :: none = 0

  !> A sum that is never rounded. It starts empty.
  type :: exact_accumulator
    private
    integer(c_int64_t) :: words(word_count) = 0
  contains
    procedure, private, non_overridable :: add_f64, add_f32, add_products_f64, add_products_f32
    generic :: add => add_f64, add_f32
    generic :: add_products => add_products_f64, add_products_f32
    procedure, non_overridable :: merge => merge_other
    procedure, non_overridable :: round => round_f64
    procedure, non_overridable :: round_single => round_f32
  end type

  ! `comm` is a type(MPI_Comm) or an integer handle.

  !> exact_sum(comm, terms [, mask])
  interface exact_sum
    module procedure sum_f64, sum_f32, sum_f64_by_handle, sum_f32_by_handle
  end interface

  !> exact_dot(comm, x, y [, mask])
  interface exact_dot
    module procedure dot_f64, dot_f32, dot_f64_by_handle, dot_f32_by_handle
  end interface

  !> Sums each of an array of accumulators over the ranks, in place and in one message.
  interface exact_all_reduce
    module procedure all_reduce, all_reduce_by_handle
  end interface

  interface
    integer(c_int) function c_add(words, terms, count, type) bind(c, name="stretto_exact_add")
      import
      integer(c_int64_t), intent(inout) :: words(*)
      type(c_ptr), value :: terms
      integer(c_size_t), value :: count
      integer(c_int64_t), value :: type
    end function

    integer(c_int) function c_add_products(words, x, y, count, type) &
        bind(c, name="stretto_exact_add_products")
      import
      integer(c_int64_t), intent(inout) :: words(*)
      type(c_ptr), value :: x, y
      integer(c_size_t), value :: count
      integer(c_int64_t), value :: type
    end function

    integer(c_int) function c_merge(words, other) bind(c, name="stretto_exact_merge")
      import
      integer(c_int64_t), intent(inout) :: words(*)
      integer(c_int64_t), intent(in) :: other(*)
    end function

    integer(c_int) function c_round(words, type, result) bind(c, name="stretto_exact_round")
      import
      integer(c_int64_t), intent(in) :: words(*)
      integer(c_int64_t), value :: type
      type(c_ptr), value :: result
    end function

    type(c_ptr) function c_last_error() bind(c, name="stretto_last_error")
      import
    end function

    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  real(c_double) function sum_f64(comm, terms, mask)
    type(MPI_Comm), intent(in) :: comm
    real(c_double), intent(in), contiguous :: terms(..)
    logical, intent(in), contiguous, optional :: mask(..)
    type(exact_accumulator) :: total(1)
    call add_f64(total(1), terms, mask)
    call exact_all_reduce(comm, total)
    sum_f64 = total(1)%round()
  end function

  real(c_float) function sum_f32(comm, terms, mask)
    type(MPI_Comm), intent(in) :: comm
    real(c_float), intent(in), contiguous :: terms(..)
    logical, intent(in), contiguous, optional :: mask(..)
    type(exact_accumulator) :: total(1)
    call add_f32(total(1), terms, mask)
    call exact_all_reduce(comm, total)
    sum_f32 = total(1)%round_single()
  end function

  real(c_double) function dot_f64(comm, x, y, mask)
    type(MPI_Comm), intent(in) :: comm
    real(c_double), intent(in), contiguous :: x(..), y(..)
    logical, intent(in), contiguous, optional :: mask(..)
    type(exact_accumulator) :: total(1)
    call add_products_f64(total(1), x, y, mask)
    call exact_all_reduce(comm, total)
    dot_f64 = total(1)%round()
  end function

  real(c_float) function dot_f32(comm, x, y, mask)
    type(MPI_Comm), intent(in) :: comm
    real(c_float), intent(in), contiguous :: x(..), y(..)
    logical, intent(in), contiguous, optional :: mask(..)
    type(exact_accumulator) :: total(1)
    call add_products_f32(total(1), x, y, mask)
    call exact_all_reduce(comm, total)
    dot_f32 = total(1)%round_single()
  end function

  real(c_double) function sum_f64_by_handle(comm, terms, mask)
    integer, intent(in) :: comm
    real(c_double), intent(in), contiguous :: terms(..)
    logical, intent(in), contiguous, optional :: mask(..)
    sum_f64_by_handle = sum_f64(MPI_Comm(comm), terms, mask)
  end function

  real(c_float) function sum_f32_by_handle(comm, terms, mask)
    integer, intent(in) :: comm
    real(c_float), intent(in), contiguous :: terms(..)
    logical, intent(in), contiguous, optional :: mask(..)
    sum_f32_by_handle = sum_f32(MPI_Comm(comm), terms, mask)
  end function

  real(c_double) function dot_f64_by_handle(comm, x, y, mask)
    integer, intent(in) :: comm
    real(c_double), intent(in), contiguous :: x(..), y(..)
    logical, intent(in), contiguous, optional :: mask(..)
    dot_f64_by_handle = dot_f64(MPI_Comm(comm), x, y, mask)
  end function

  real(c_float) function dot_f32_by_handle(comm, x, y, mask)
    integer, intent(in) :: comm
    real(c_float), intent(in), contiguous :: x(..), y(..)
    logical, intent(in), contiguous, optional :: mask(..)
    dot_f32_by_handle = dot_f32(MPI_Comm(comm), x, y, mask)
  end function

  subroutine all_reduce_by_handle(comm, accumulators)
    integer, intent(in) :: comm
    type(exact_accumulator), intent(inout) :: accumulators(:)
    call all_reduce(MPI_Comm(comm), accumulators)
  end subroutine

  subroutine all_reduce(comm, accumulators)
    type(MPI_Comm), intent(in) :: comm
    type(exact_accumulator), intent(inout) :: accumulators(:)
    integer(c_int64_t) :: words(word_count, size(accumulators))
    type(MPI_Datatype) :: datatype
    type(MPI_Op) :: op
    integer :: i, code

    do i = 1, size(accumulators)
      words(:, i) = accumulators(i)%words
    end do
    call MPI_Type_contiguous(word_count, MPI_INTEGER8, datatype, code)
    if (code == MPI_SUCCESS) call MPI_Type_commit(datatype, code)
    if (code == MPI_SUCCESS) call MPI_Op_create(merge_for_mpi, .true., op, code)
    if (code == MPI_SUCCESS) &
      call MPI_Allreduce(MPI_IN_PLACE, words, size(accumulators), datatype, op, comm, code)
    if (code == MPI_SUCCESS) call MPI_Op_free(op, code)
    if (code == MPI_SUCCESS) call MPI_Type_free(datatype, code)
    if (code /= MPI_SUCCESS) call fail("MPI failed to reduce the accumulators")
    do i = 1, size(accumulators)
      accumulators(i)%words = words(:, i)
    end do
  end subroutine

  subroutine merge_for_mpi(from, into, count, datatype)
    type(c_ptr), value :: from, into
    integer :: count
    type(MPI_Datatype) :: datatype
    integer(c_int64_t), pointer, contiguous :: others(:, :), totals(:, :)
    integer :: i
    if (datatype == MPI_DATATYPE_NULL) return
    call c_f_pointer(from, others, [word_count, count])
    call c_f_pointer(into, totals, [word_count, count])
    do i = 1, count
      call check(c_merge(totals(:, i), others(:, i)))
    end do
  end subroutine

  subroutine add_f64(self, terms, mask)
    class(exact_accumulator), intent(inout) :: self
    real(c_double), intent(in), contiguous, target :: terms(..)
    logical, intent(in), contiguous, optional :: mask(..)
    call add_terms(self, f64, shape(terms, c_size_t), c_loc(terms), c_null_ptr, mask)
  end subroutine

  subroutine add_f32(self, terms, mask)
    class(exact_accumulator), intent(inout) :: self
    real(c_float), intent(in), contiguous, target :: terms(..)
    logical, intent(in), contiguous, optional :: mask(..)
    call add_terms(self, f32, shape(terms, c_size_t), c_loc(terms), c_null_ptr, mask)
  end subroutine

  subroutine add_products_f64(self, x, y, mask)
    class(exact_accumulator), intent(inout) :: self
    real(c_double), intent(in), contiguous, target :: x(..), y(..)
    logical, intent(in), contiguous, optional :: mask(..)
    call check_shapes("y", shape(x, c_size_t), shape(y, c_size_t))
    call add_terms(self, f64, shape(x, c_size_t), c_loc(x), c_loc(y), mask)
  end subroutine

  subroutine add_products_f32(self, x, y, mask)
    class(exact_accumulator), intent(inout) :: self
    real(c_float), intent(in), contiguous, target :: x(..), y(..)
    logical, intent(in), contiguous, optional :: mask(..)
    call check_shapes("y", shape(x, c_size_t), shape(y, c_size_t))
    call add_terms(self, f32, shape(x, c_size_t), c_loc(x), c_loc(y), mask)
  end subroutine

  !> `y` is null unless the terms are products.
  subroutine add_terms(self, type, extents, x, y, mask)
    class(exact_accumulator), intent(inout) :: self
    integer(c_int64_t), intent(in) :: type
    integer(c_size_t), intent(in) :: extents(:)
    type(c_ptr), intent(in) :: x, y
    logical, intent(in), contiguous, optional, target :: mask(..)
    integer(c_size_t), parameter :: batch = 1024
    logical, pointer, contiguous :: is_kept(:)
    integer(c_size_t) :: count, first, i, kept, places(batch)
    integer(c_int64_t), target :: kept_x(batch), kept_y(batch)

    count = product(max(extents, none))
    if (present(mask)) call check_shapes("mask", extents, shape(mask, c_size_t))
    if (count == 0) return
    if (.not. present(mask)) then
      call add_all(x, y, count)
      return
    end if
    call c_f_pointer(c_loc(mask), is_kept, [count])
    do first = 1, count, batch
      kept = 0
      do i = first, min(first + batch - 1, count)
        places(kept + 1) = i
        kept = kept + merge(1, 0, is_kept(i))
      end do
      call gather(x, c_loc(kept_x))
      if (c_associated(y)) call gather(y, c_loc(kept_y))
      call add_all(c_loc(kept_x), c_loc(kept_y), kept)
    end do

  contains

    subroutine add_all(left, right, length)
      type(c_ptr), value :: left, right
      integer(c_size_t), intent(in) :: length
      if (c_associated(y)) then
        call check(c_add_products(self%words, left, right, length, type))
      else
        call check(c_add(self%words, left, length, type))
      end if
    end subroutine

    subroutine gather(from, to)
      type(c_ptr), value :: from, to
      real(c_double), pointer, contiguous :: all_f64(:), kept_f64(:)
      real(c_float), pointer, contiguous :: all_f32(:), kept_f32(:)
      integer(c_size_t) :: j
      call c_f_pointer(from, all_f64, [merge(count, none, type == f64)])
      call c_f_pointer(from, all_f32, [count])
      call c_f_pointer(to, kept_f64, [kept])
      call c_f_pointer(to, kept_f32, [kept])
      do j = 1, kept
        if (type == f64) then
          kept_f64(j) = all_f64(places(j))
        else
          kept_f32(j) = all_f32(places(j))
        end if
      end do
    end subroutine
  end subroutine

  subroutine merge_other(self, other)
    class(exact_accumulator), intent(inout) :: self
    type(exact_accumulator), intent(in) :: other
    call check(c_merge(self%words, other%words))
  end subroutine

  function round_f64(self) result(rounded)
    class(exact_accumulator), intent(in) :: self
    real(c_double), target :: rounded
    call check(c_round(self%words, f64, c_loc(rounded)))
  end function

  function round_f32(self) result(rounded)
    class(exact_accumulator), intent(in) :: self
    real(c_float), target :: rounded
    call check(c_round(self%words, f32, c_loc(rounded)))
  end function

  subroutine check_shapes(name, expected, given)
    character(*), intent(in) :: name
    integer(c_size_t), intent(in) :: expected(:), given(:)
    if (size(given) == size(expected)) then
      if (all(max(given, none) == max(expected, none))) return
    end if
    call fail(name // " does not have the shape of the terms")
  end subroutine

  subroutine check(code)
    integer(c_int), intent(in) :: code
    character(kind=c_char), pointer :: text(:)
    if (code == 0) return
    call c_f_pointer(c_last_error(), text, [strlen(c_last_error())])
    call fail(transfer(text, repeat(" ", size(text))))
  end subroutine

  subroutine fail(message)
    character(*), intent(in) :: message
    write (error_unit, "(2a)") "stretto_exact: ", message
    flush (error_unit)
    error stop 1
  end subroutine

end module
