"""Retry limits and environment variables of worker processes, both local and on Ray."""

MAX_WORKER_RETRIES = 3
MAX_ISOLATED_RETRIES = 1
"""One retry distinguishes a job that crashes from a worker that was killed."""
MAX_PENDING_PER_WORKER = 3
"""Maximum pending results per worker. This bounds memory use when the consumer, such as a disk, is slow."""
SINGLE_THREAD_ENV = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
