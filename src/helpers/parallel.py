"""Map a function over batches: on threads, on local processes, or on a Dask cluster."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from joblib import cpu_count, parallel_config
from joblib.externals.loky import get_reusable_executor
from joblib.parallel import get_active_backend
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from helpers.errors import InputError

# Bounds the results that wait in memory for a slow consumer.
PENDING_BATCHES_PER_WORKER = 4
CLUSTER_TIMEOUT_SECONDS = 30
SINGLE_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


class WorkerPool(NamedTuple):
    """An executor outside this process, and the number of tasks that it runs at once."""

    executor: Executor
    worker_count: int


def map_batches[T, R](
    function: Callable[[Sequence[T]], R],
    items: Sequence[T],
    batch_size: int,
    progress: str = "",
    pool: WorkerPool | None = None,
) -> Iterator[R]:
    """Yield `function(batch)` for consecutive batches of `items`, in order.

    Parameters
    ----------
    function : callable
    items : sequence
    batch_size : int
    progress : str
        The title of a progress bar, which appears after three seconds. Empty for none.
    pool : WorkerPool, optional
        By default a thread on each core. With a pool, `function` and `items` must be picklable.
    """
    batches = [items[start : start + batch_size] for start in range(0, len(items), batch_size)]
    if len(batches) < 2 and not pool:
        yield from map(function, batches)
        return
    with ExitStack() as stack:
        if not pool:
            stack.enter_context(threadpool_limits(1, user_api="blas"))
            pool = WorkerPool(stack.enter_context(ThreadPoolExecutor(cpu_count())), cpu_count())
            stack.callback(pool.executor.shutdown, cancel_futures=True)
        bar = tqdm(total=len(items), desc=progress, unit="image", delay=3, mininterval=1, disable=not progress)
        stack.enter_context(bar)
        # The subclasses' own `map` methods have no `buffersize`.
        results = Executor.map(
            pool.executor, function, batches, buffersize=PENDING_BATCHES_PER_WORKER * pool.worker_count
        )
        for batch, result in zip(batches, results, strict=True):
            bar.update(len(batch))
            yield result


def get_process_pool() -> WorkerPool:
    """Return a single-threaded process for each core. They stay for five idle minutes."""
    environment = dict.fromkeys(SINGLE_THREAD_VARIABLES, "1")
    return WorkerPool(get_reusable_executor(cpu_count(), timeout=300, env=environment), cpu_count())


def get_cluster_pool() -> WorkerPool | None:
    """Return the Dask cluster that the caller has made joblib's back end, if any.

    Tasks bypass joblib, whose Dask back end hangs if one cannot be pickled or loses its data with a worker.
    """
    client = getattr(get_active_backend()[0], "client", None) if "distributed" in sys.modules else None
    if client is None:
        return None
    try:
        client.wait_for_workers(1, timeout=CLUSTER_TIMEOUT_SECONDS)
    except TimeoutError as error:
        raise InputError(f"The Dask cluster has no worker after {CLUSTER_TIMEOUT_SECONDS} seconds.") from error
    return WorkerPool(client.get_executor(pure=False), max(1, sum(client.nthreads().values())))


@contextmanager
def connect_scheduler(address: str) -> Iterator[None]:
    """Extract features on the cluster of the Dask scheduler at `address`, such as "tcp://127.0.0.1:8786"."""
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise InputError("A scheduler needs Dask, here and on its workers: pip install distributed.") from error
    try:
        client = Client(address, timeout=CLUSTER_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot connect to a Dask scheduler at {address}: {error}") from error
    try:
        with client, parallel_config(backend="dask"):
            yield
    except KilledWorker as error:
        raise InputError(f"One task ended several Dask workers, which may lack memory: {error}") from error
