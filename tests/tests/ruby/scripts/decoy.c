/* An extension with a native thread, whose TLS points at the main thread's execution context. */
#include <pthread.h>
#include <string.h>

void **rb_thread_current(void);

__thread void *decoy[32];

void *spin_natively(void *ruby_thread) {
    memcpy(decoy, ruby_thread, sizeof decoy);
    for (;;) __asm__ volatile("");
}

void Init_decoy(void) {
    pthread_t thread;
    /* The fifth word of the Thread object is its data. */
    pthread_create(&thread, 0, spin_natively, rb_thread_current()[4]);
}
