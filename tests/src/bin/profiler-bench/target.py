"""For each line of its input, does the same work under DEPTH different functions, and prints how
long that took."""

import sys
import time

DEPTH = int(sys.argv[1])


def work() -> None:
    for _ in range(8_000_000):
        pass


layers = {f"layer{DEPTH}": work}
for n in range(DEPTH):
    exec(compile(f"def layer{n}(): layer{n + 1}()", f"layer{n // 3}.py", "exec"), layers)  # noqa: S102

for _ in sys.stdin:
    began = time.monotonic()
    layers["layer0"]()
    print(time.monotonic() - began, flush=True)
