"""shapes.py NAME SECONDS: stacks that Python profilers get wrong."""

import asyncio
import functools
import importlib
import os
import random
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator

SECONDS = float(sys.argv[2]) * float(os.environ.get("OBSERVER_TEST_STRETCH", "1"))


def repeat(work: Callable[[], object], seconds: float = SECONDS) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        work()


def count(rounds: int = 20_000) -> None:
    for _ in range(rounds):  # hot
        pass  # hot


def logged(function: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(function)
    def wrapper(*args: object) -> None:
        function(*args)

    return wrapper


class Base:
    def __init__(self) -> None:
        count()

    @property
    def größe(self) -> None:
        return count()

    def heavy(self, rounds: int) -> None:
        count(3 * rounds)

    @logged
    def light(self, rounds: int) -> None:
        count(rounds)


class Cart(Base):
    def items(self) -> Iterator[int]:
        count()
        yield 1


def split() -> None:
    """Three to one by the clock: the speed of a loop varies with its caller."""
    cart = Cart()
    heavy_lead = 0.0

    def both() -> None:
        nonlocal heavy_lead
        # A cycle of one length could fall in step with the samples.
        rounds = random.randrange(10_000, 40_000)
        start = time.thread_time()
        if heavy_lead <= 0:
            cart.heavy(rounds)
            heavy_lead += time.thread_time() - start
        else:
            cart.light(rounds)
            heavy_lead -= 3 * (time.thread_time() - start)

    repeat(both)


def from_c() -> None:
    repeat(lambda: (Cart().größe, sum(Cart().items())))


def callback() -> None:
    count()


def extension() -> None:
    native = importlib.import_module("native")
    repeat(lambda: native.call(callback))


def compress() -> None:
    data = os.urandom(1 << 18)
    repeat(lambda: zlib.compress(data))


def threads() -> None:
    sleepers = [threading.Thread(target=time.sleep, args=(99,), daemon=True) for _ in range(300)]
    workers = [threading.Thread(target=work) for work in (compress, split)]
    for thread in workers + sleepers:
        thread.start()
    for thread in workers:
        thread.join()


def fork() -> None:
    if os.fork() == 0:
        split()
        os._exit(0)
    os.wait()


async def task() -> None:
    await asyncio.sleep(0)
    split()


def tasks() -> None:
    asyncio.run(task())


def descend(depth: int) -> None:
    if depth:
        descend(depth - 1)
    else:
        repeat(count)


def deep() -> None:
    descend(900)


def churn() -> None:
    """Each function is freed before the next takes its addresses."""
    numbers = iter(range(1000, 10**9))

    def once() -> None:
        n = next(numbers)
        source = f"def outer{n}(): inner{n}()\ndef inner{n}(): count()\nouter{n}()"
        names = {"count": count}
        exec(compile(source, f"file{n}.py", "exec"), names)  # noqa: S102
        names.clear()

    repeat(once)


globals()[sys.argv[1]]()
