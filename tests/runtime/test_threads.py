"""Batches in threads keep their order, and leave the process's BLAS as they found it."""

from threadpoolctl import threadpool_info, threadpool_limits

from ivope_jax.runtime import threads


def test_two_jobs_that_overlap_restore_the_blas():
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        first, second = (threads.overlapped(abs, [-1, -2, -3, -4], 2) for _ in range(2))
        assert [next(job) for job in (first, first, second, second)] == [1, 2, 1, 2]
        assert threadpool_info() != before
        assert list(first) == list(second) == [3, 4]
        assert threadpool_info() == before
