"""Lives for about 30 ms."""

import time


def brief() -> None:
    while time.process_time() < 0.03:
        for _ in range(1000):
            pass


brief()
