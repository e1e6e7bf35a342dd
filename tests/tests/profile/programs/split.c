/* split MICROSECONDS: spends three quarters of about that long in heavy, and one in light. */
#include "spin.h"
#include <unistd.h>

OWN_FRAME void heavy(long us) { spin(3 * us / 4); }
OWN_FRAME void light(long us) { spin(us / 4); }

OWN_FRAME void work(long us) {
    heavy(us);
    light(us);
}

int main(int argc, char **argv) {
    /* Runs of one length could keep step with the sampler. */
    long us = atol(argv[argc - 1]) * atol(getenv("OBSERVER_TEST_STRETCH") ?: "1");
    work(us * (80 + getpid() * 17L % 41) / 100);
}
