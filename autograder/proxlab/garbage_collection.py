"""Garbage collector tuning. Large libraries create millions of long-lived objects, which it would scan repeatedly."""

import atexit
import gc


def reduce_garbage_collection() -> None:
    """Raise the collection thresholds, and skip the collection at exit."""
    gc.set_threshold(20_000, 50)
    atexit.register(gc.freeze)
