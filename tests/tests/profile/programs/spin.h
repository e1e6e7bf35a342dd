/* Uses CPU time inside the function that it is expanded in. */
#include <stdlib.h>
#include <time.h>

#define OWN_FRAME __attribute__((noipa))

static inline __attribute__((always_inline)) long used_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static inline __attribute__((always_inline)) void spin(long us) {
    for (long end = used_us() + us; used_us() < end;)
        for (int i = 0; i < 100000; i++)
            __asm__ volatile("");
}
