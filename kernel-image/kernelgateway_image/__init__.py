"""Assembles the root filesystem that sandboxes run in, with the standard library and uv alone.

This module holds what a backend must know to start the image, and imports nothing.
"""

UID = 65532

# In a container only root can enter it, so what a runtime mounts there is out of a cell's reach.
CLOSED_FOLDER = ".closed"

ENTRYPOINT = ["/usr/bin/python3", "-P", "-s", "-m", "kernelgateway_supervisor"]

ENVIRONMENT: dict[str, str] = {
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "PATH": "/usr/bin",
    "TZ": "UTC",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "MPLCONFIGDIR": "/etc/matplotlib",
    # The supervisor forks after its imports, and no thread survives a fork.
    "ARROW_IO_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "MKL_NUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Arrow's own allocators keep freed memory, which would count toward the sandbox's limit.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    # A cell may not start processes.
    "JOBLIB_MULTIPROCESSING": "0",
    "LOKY_MAX_CPU_COUNT": "1",
}
