! Every served collective once, and then requests, operators and Fortran's own types.
! BINDING is 1 for mpif.h, 2 for the mpi module, 3 for mpi_f08.
program collectives
#if BINDING == 3
  use mpi_f08
  implicit none
  type(MPI_Comm) :: comm
  type(MPI_Op) :: op
  type(MPI_Request) :: requests(3)
  procedure(MPI_User_function) :: append
#elif BINDING == 2
  use mpi
  implicit none
  integer :: comm, op, requests(3)
  external append
#else
  implicit none
  include 'mpif.h'
  integer :: comm, op, requests(3)
  external append
#endif
  integer :: error, rank, n, i, one(1), total
  integer, allocatable :: all(:), ranks(:), ones(:), back(:)
  double precision :: x(1), best(2)
  logical :: flags(2)
  complex :: z(1)
  integer, asynchronous :: started(3)

  call MPI_Init(error)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)
  call MPI_Comm_rank(comm, rank, error)
  call MPI_Comm_size(comm, n, error)
  ranks = [(i, i = 0, n - 1)]
  ones = [(1, i = 1, n)]
  back = n - 1 - ranks
  all = ranks
  total = sum(ranks)

  x = rank
  call MPI_Allreduce(MPI_IN_PLACE, x, 1, MPI_DOUBLE_PRECISION, MPI_SUM, comm, error)
  call expect(nint(x(1)) == total)
  one = rank
  call MPI_Bcast(one, 1, MPI_INTEGER, 1, comm, error)
  call expect(one(1) == 1)
  call MPI_Scatter(back, 1, MPI_INTEGER, one, 1, MPI_INTEGER, 0, comm, error)
  call expect(one(1) == n - 1 - rank)
  call MPI_Gather(one, 1, MPI_INTEGER, all, 1, MPI_INTEGER, 0, comm, error)
  call expect(rank /= 0 .or. same(back))
  call MPI_Allgather(one, 1, MPI_INTEGER, all, 1, MPI_INTEGER, comm, error)
  call expect(same(back))
  call MPI_Alltoall(ranks, 1, MPI_INTEGER, all, 1, MPI_INTEGER, comm, error)
  call expect(same(rank * ones))
  call MPI_Scatterv(back, ones, back, MPI_INTEGER, one, 1, MPI_INTEGER, 0, comm, error)
  call expect(one(1) == rank)
  call MPI_Gatherv(one, 1, MPI_INTEGER, all, ones, back, MPI_INTEGER, 0, comm, error)
  call expect(rank /= 0 .or. same(back))
  call MPI_Allgatherv(one, 1, MPI_INTEGER, all, ones, ranks, MPI_INTEGER, comm, error)
  call expect(same(ranks))
  call MPI_Alltoallv(back, ones, back, MPI_INTEGER, all, ones, ranks, MPI_INTEGER, comm, error)
  call expect(same(rank * ones))
  call MPI_Reduce(one, all, 1, MPI_INTEGER, MPI_MAX, 0, comm, error)
  call expect(rank /= 0 .or. all(1) == n - 1)
  call MPI_Scan(ones, one, 1, MPI_INTEGER, MPI_SUM, comm, error)
  call expect(one(1) == rank + 1)
  call MPI_Exscan(ones, one, 1, MPI_INTEGER, MPI_SUM, comm, error)
  call expect(rank == 0 .or. one(1) == rank)
  call MPI_Reduce_scatter_block(ranks, one, 1, MPI_INTEGER, MPI_SUM, comm, error)
  call expect(one(1) == n * rank)
  call MPI_Reduce_scatter(back, one, ones, MPI_INTEGER, MPI_SUM, comm, error)
  call expect(one(1) == n * (n - 1 - rank))
#if BINDING == 3
  call MPI_Barrier(comm)
#else
  call MPI_Barrier(comm, error)
#endif

  started = [rank, rank + 1, -1]
  call MPI_Op_create(append, .false., op, error)
  call MPI_Iallreduce(MPI_IN_PLACE, started(2:2), 1, MPI_INTEGER, op, comm, requests(1), error)
  call MPI_Irecv(started(3:3), 1, MPI_INTEGER, mod(rank + 1, n), 0, comm, requests(2), error)
  call MPI_Ibarrier(comm, requests(3), error)
  call MPI_Send(started(1:1), 1, MPI_INTEGER, mod(rank + n - 1, n), 0, comm, error)
  call MPI_Waitany(3, requests, i, MPI_STATUS_IGNORE, error)
  call MPI_Waitall(3, requests, MPI_STATUSES_IGNORE, error)
  call expect(requests(1) == MPI_REQUEST_NULL .and. requests(3) == MPI_REQUEST_NULL)
  call expect(started(2) == merge(12, 123, n == 2) .and. started(3) == mod(rank + 1, n))
  call MPI_Op_free(op, error)
  flags = [.true., rank == 1]
  call MPI_Allreduce(MPI_IN_PLACE, flags, 2, MPI_LOGICAL, MPI_LAND, comm, error)
  call expect(flags(1) .and. .not. flags(2))
  z = (0, 1)
  call MPI_Allreduce(MPI_IN_PLACE, z, 1, MPI_COMPLEX, MPI_PROD, comm, error)
  call expect(z(1) == (0, 1)**n)
  best = [merge(5, 0, rank == 1), rank]
  call MPI_Allreduce(MPI_IN_PLACE, best, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, comm, error)
  call expect(nint(best(2)) == 1)
  call MPI_Comm_free(comm, error)
  call expect(comm == MPI_COMM_NULL)
  call MPI_Finalize(error)

contains

  logical function same(expected)
    integer, intent(in) :: expected(:)
    same = count(all /= expected) == 0
  end function

  subroutine expect(holds)
    logical, intent(in) :: holds
    if (.not. holds .or. error /= MPI_SUCCESS) error stop 'a wrong result'
  end subroutine
end program

! Writes the digit on the right after those on the left.
#if BINDING == 3
subroutine append(left_address, right_address, count, datatype)
  use, intrinsic :: iso_c_binding
  use mpi_f08
  type(c_ptr), value :: left_address, right_address
  integer :: count
  type(MPI_Datatype) :: datatype
  integer, pointer :: left(:), right(:)
  call c_f_pointer(left_address, left, [count])
  call c_f_pointer(right_address, right, [count])
#else
subroutine append(left, right, count, datatype)
  use mpi
  integer :: count, datatype, left(count), right(count)
#endif
  if (datatype /= MPI_INTEGER) error stop 'a wrong type'
  right = 10 * left + right
end subroutine
