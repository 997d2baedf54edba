"""Run `nbdev_test` on each notebook in a process of its own: run_notebooks.py [--flags slow] [NOTEBOOK...].

The processes are forked after the slow imports, so isolation costs milliseconds per notebook.
"""

import argparse
import gc
import multiprocessing
import os
import sys
import time
from functools import partial
from importlib import import_module
from pathlib import Path

from nbdev.test import nbdev_test


def preload_dependencies():
    """Import the package's dependencies, but leave the package itself for each notebook to import."""
    import_module("transformers.models.llama.modeling_llama")
    for path in Path("blinding").rglob("[!_]*.py"):
        import_module(".".join(path.with_suffix("").parts))
    for name in [name for name in sys.modules if name.partition(".")[0] == "blinding"]:
        del sys.modules[name]
    gc.freeze()  # Collections in the children then skip these objects.


def run_notebook(path, flags):
    start = time.perf_counter()
    try:
        nbdev_test.__wrapped__(str(path), flags=flags, n_workers=0)
    except SystemExit:
        return path, None
    return path, time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path)
    parser.add_argument("--flags", default="")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count(), 4))
    arguments = parser.parse_args()
    paths = arguments.notebooks or sorted(Path("nbs").rglob("*.ipynb"))
    paths = [path for path in paths if ".ipynb_checkpoints" not in path.parts]
    preload_dependencies()
    with multiprocessing.get_context("fork").Pool(arguments.workers, maxtasksperchild=1) as pool:
        seconds = dict(pool.imap_unordered(partial(run_notebook, flags=arguments.flags), paths))
    failed = [str(path) for path in paths if seconds[path] is None]
    slowest = sorted(filter(seconds.get, paths), key=seconds.get, reverse=True)[:10]
    print("Slowest:", ", ".join(f"{path} {seconds[path]:.1f} s" for path in slowest))
    print(f"{len(paths) - len(failed)} of {len(paths)} notebooks passed.", *failed, sep="\n")
    sys.exit(bool(failed) or not paths)
