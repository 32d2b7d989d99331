! Every served collective once. BINDING is 1 for mpif.h, 2 for the mpi module, 3 for mpi_f08.
program collectives
#if BINDING == 3
  use mpi_f08
  implicit none
  type(MPI_Comm) :: comm
#elif BINDING == 2
  use mpi
  implicit none
  integer :: comm
#else
  implicit none
  include 'mpif.h'
  integer :: comm
#endif
  integer :: error, rank, n, i, one(1), total
  integer, allocatable :: all(:), ranks(:), ones(:), back(:)
  double precision :: x(1)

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
