! The Fortran module, on any number of ranks. Sums in quadruple precision are exact for these terms.
program sums
  use, intrinsic :: iso_fortran_env, only: real32, real64, real128
  use mpi_f08
  use stretto_exact
  implicit none
  integer, parameter :: n = 30
  real(real64) :: field(0:n + 1, n, 7), weight(0:n + 1, n, 7)
  logical :: is_ocean(0:n + 1, n, 7)
  type(exact_accumulator) :: totals(2)
  integer :: rank, ranks, first, last, i, j, k
  character(8) :: mistake

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  do concurrent (i = 0:n + 1, j = 1:n, k = 1:7)
    field(i, j, k) = scale(real(mod(i * 7919 + j * 104729 + k, 65537) - 32768, real64), mod(i * j, 61))
    weight(i, j, k) = 1 + mod(i + j * k, 1021) / 1024.0_real64
    is_ocean(i, j, k) = mod(i + j + k, 3) /= 0
  end do
  first = 7 * rank / ranks + 1
  last = 7 * (rank + 1) / ranks

  associate (world => MPI_COMM_WORLD, x => field(:, :, first:last), y => weight(:, :, first:last), &
             mask => is_ocean(:, :, first:last), all_x => real(field, real128))
    call get_command_argument(1, mistake)
    if (mistake == "shape") print *, exact_sum(world, x, is_ocean(1:n, :, first:last))

    call expect("sum", exact_sum(world, x), sum(all_x))
    call expect("integer handle", exact_sum(world%MPI_VAL, x), sum(all_x))
    call expect("mask", exact_sum(world, x, mask), sum(all_x, is_ocean))
    call expect("interior", exact_sum(world, field(1:n, :, first:last), is_ocean(1:n, :, first:last)), &
                sum(real(field(1:n, :, :), real128), is_ocean(1:n, :, :)))
    call expect("stride", exact_sum(world, field(3, 5, first:last)), sum(real(field(3, 5, :), real128)))
    call expect("scalar", exact_sum(world, 0.5_real64), ranks / 2.0_real128)
    call expect("dot", exact_dot(world, x, y), sum(all_x * weight))
    call expect("masked dot", exact_dot(world, x, y, mask=mask), sum(all_x * weight, is_ocean))
    if (exact_sum(world, real(x, real32), mask) /= real(sum(all_x, is_ocean), real32)) error stop "single"
    if (exact_dot(world, real(x, real32), real(y, real32)) /= real(sum(all_x * weight), real32)) &
      error stop "single dot"

    call totals(1)%add(x, .not. mask)
    call totals(2)%add(x, mask)
    call exact_all_reduce(world, totals)
    call expect("second field", totals(2)%round(), sum(all_x, is_ocean))
    call totals(1)%merge(totals(2))
    call expect("merged fields", totals(1)%round(), sum(all_x))
  end associate
  if (rank == 0) print "(a, i0, a)", "right on ", ranks, " ranks"
  call MPI_Finalize()

contains

  subroutine expect(name, actual, exact)
    character(*), intent(in) :: name
    real(real64), intent(in) :: actual
    real(real128), intent(in) :: exact
    if (actual == real(exact, real64)) return
    print *, name, actual, exact
    error stop 1
  end subroutine

end program
