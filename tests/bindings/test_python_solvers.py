"""Exact sums, calls on one number and waits in the installed package, against fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
import stretto


def spread(dtype, seed, count=3000):
    """Values over forty binary orders, whose sum is far smaller than they are."""
    random = np.random.default_rng(seed)
    values = np.ldexp(random.standard_normal(count), random.integers(-20, 20, count)).astype(dtype)
    return random.permutation([*values, *-values[abs(values) > 1e-4]])


def true_dot(x, y):
    return sum(Fraction(float(a)) * Fraction(float(b)) for a, b in zip(x, y, strict=True))


@pytest.mark.parametrize("ranks", [1, 2, 5])
def test_exact_sums_match_fractions(ranks):
    x = spread("f8", 1)
    y = np.resize(spread("f8", 2), x.shape)
    single = np.array([1, 2.0**-24, 2.0**-100], "f4")

    def body(comm):
        own_x, own_y, own_single = (np.array_split(a, ranks)[comm.rank] for a in (x, y, single))
        return comm.exact_sum(own_x), comm.exact_dot(own_x, own_y), comm.exact_sum(own_single)

    expected = (math.fsum(x), float(true_dot(x, y)), 1 + 2.0**-23)
    for results in stretto.run_threads(ranks, body):
        assert results == expected
        assert {type(result) for result in results} == {float}
    assert x.sum() != expected[0]


def test_accumulators_are_buffers():
    terms = [spread("f4", rank) for rank in range(3)]

    def body(comm):
        own = terms[comm.rank]
        fields = stretto.ExactAccumulators(2)
        fields[0].add(own)
        fields[-1].add_products(own, own)
        comm.async_().all_reduce(fields, stretto.sum).wait()
        assert [field.round() for field in fields] == [
            math.fsum(np.concatenate(terms)),
            float(sum(true_dot(one, one) for one in terms)),
        ]
        one = stretto.ExactAccumulator()
        one.add([1e300, 1, -1e300][comm.rank])
        comm.scan(one, one, stretto.sum)
        one.merge(one)
        assert one.round() == [2e300, 2e300, 2][comm.rank]

    stretto.run_threads(3, body)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda comm: comm.exact_sum(np.arange(3)), "float64 or float32"),
        (lambda comm: comm.exact_sum(np.ones(4)[::2]), "not C-contiguous"),
        (lambda comm: comm.exact_dot(np.ones(3), np.ones(2)), "x has 3 elements, but y has 2"),
        (lambda comm: comm.exact_dot(np.ones(3), np.ones(3, "f4")), "different dtypes"),
        (lambda comm: comm.compressed("f16").exact_sum(np.ones(3)), "compressed"),
        (lambda comm: comm.all_reduce(stretto.ExactAccumulator(), stretto.max), "not defined"),
        (lambda comm: comm.async_().all_reduce(1.0, stretto.sum), "must block"),
        (lambda comm: comm.all_reduce((1.0, 2), stretto.sum), "not defined on f64 with a place"),
        (lambda comm: comm.all_reduce((1, 2, 3), stretto.max), "a value and its place"),
    ],
)
def test_misuse_is_named(call, words):
    with pytest.raises(stretto.Error, match=words):
        call(stretto.Communicator.world())


def test_numbers_are_returned():
    def body(comm):
        rank = comm.rank
        results = [
            (comm.all_reduce(rank + 0.5, stretto.sum), 4.5),
            (comm.all_reduce(np.float64(rank), stretto.max), 2.0),
            (comm.all_reduce(rank > 0, stretto.sum), 2),
            (comm.all_reduce(complex(1, rank), stretto.sum), 3 + 3j),
            (comm.all_reduce((float(rank > 0), 10 - rank), stretto.max), (1.0, 8)),
            (comm.all_reduce((2**60 + 1, np.int64(rank)), stretto.min), (2**60 + 1, 0)),
            (comm.scan(2, stretto.product), 2 ** (rank + 1)),
            (comm.exclusive_scan(5, stretto.sum), 5 * rank),
            (comm.reduce(rank, stretto.sum, 1), 3 if rank == 1 else None),
            (comm.bcast(rank * 1j, 2), 2j),
        ]
        for got, expected in results:
            assert repr(got) == repr(expected)
        with pytest.raises(OverflowError):
            comm.all_reduce(2**63, stretto.sum)

    stretto.run_threads(3, body)


def test_a_halo_exchange_with_edges():
    def body(comm):
        rank = comm.rank
        peers = [peer if 0 <= peer < 3 else stretto.null_rank for peer in (rank - 1, rank + 1)]
        halo = np.full((2, 1), -1)
        receives = [comm.async_().recv(row, peer) for row, peer in zip(halo, peers, strict=True)]
        stretto.wait_all([comm.async_().send(np.array([rank]), peer) for peer in peers])
        assert sorted(iter(lambda: stretto.wait_any(receives), None)) == [0, 1]
        assert [request.wait().source for request in receives] == peers
        return halo.ravel().tolist()

    assert stretto.run_threads(3, body) == [[-1, 1], [0, 2], [1, -1]]
    with pytest.raises(TypeError):
        stretto.wait_all([None])
