/* shapes NAME MILLISECONDS [ARGS]: stacks that unwinders and symbolizers get wrong. */
#define _GNU_SOURCE
#include "spin.h"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

static long us;
static char **args;

OWN_FRAME void burn(void) { spin(us); }

OWN_FRAME void handler(int signal) { burn(); }
OWN_FRAME void in_signal(void) {
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
}

OWN_FRAME void on_signal_stack(void) {
    stack_t stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    sigaltstack(&stack, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
}

#ifdef __GLIBC__
OWN_FRAME void coroutine(void) { burn(); }
OWN_FRAME void in_coroutine(void) {
    ucontext_t back, context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    context.uc_link = &back;
    makecontext(&context, coroutine, 0);
    swapcontext(&back, &context);
}
#endif

OWN_FRAME int compare(const void *one, const void *other) { return strcmp(one, other); }
OWN_FRAME void in_c_library(void) {
    static char texts[500][32];
    for (long end = used_us() + us; used_us() < end;) {
        for (int i = 0; i < 500; i++) snprintf(texts[i], 32, "%g %s", rand() / 7.0, "a");
        qsort(texts, 500, 32, compare);
    }
}

/* Each is apart from the next, and they lie below the libraries. */
OWN_FRAME void among_mappings(void) {
    for (int i = 0; i < 20000; i++)
        mmap(NULL, 4096, i % 2 ? PROT_READ | PROT_EXEC : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    puts("0");
    fflush(stdout);
    burn();
}

/* The child burns on its parent's stack. Both spend their system time inside vfork itself. */
OWN_FRAME void in_vfork(void) {
    for (long each = 0; each < us / 500; each++) {
        if (vfork() == 0) {
            spin(100);
            _exit(0);
        }
        wait(NULL);
    }
}

OWN_FRAME void in_vdso(void) {
    struct timespec now;
    for (long end = used_us() + us; used_us() < end;)
        for (int i = 0; i < 10000; i++)
            clock_gettime(CLOCK_MONOTONIC, &now);
}

/* With LD_BIND_NOT set, every call goes through the loader's resolver. */
OWN_FRAME void in_resolver(void) {
    for (long end = used_us() + us; used_us() < end;)
        for (int i = 0; i < 1000; i++)
            strtol("1", NULL, 10);
}

OWN_FRAME void *thread_main(void *unused) {
    burn();
    return NULL;
}
OWN_FRAME void in_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, thread_main, NULL);
    pthread_join(thread, NULL);
}

OWN_FRAME void after_main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, thread_main, NULL);
    pthread_exit(NULL);
}

/* Most pages of the buffer are never touched, so they cannot be read. */
OWN_FRAME void under_buffer(void) {
    char buffer[200 << 10];
    __asm__ volatile("" : : "r"(buffer) : "memory");
    burn();
}

OWN_FRAME void recurse(int depth) {
    char buffer[1024];
    __asm__ volatile("" : : "r"(buffer) : "memory");
    if (depth) recurse(depth - 1); else burn();
}
OWN_FRAME void too_deep(void) { recurse(1000); }

OWN_FRAME void before_exec(void) { spin(us); }
OWN_FRAME void fork_and_exec(void) {
    if (fork() == 0) {
        before_exec();
        execv(args[0], args);
        _exit(1);
    }
    wait(NULL);
}

OWN_FRAME void in_library(void) {
    void (*entry)(long) = dlsym(dlopen(args[0], RTLD_NOW), "entry");
    entry(us);
    /* Waits while the test damages the library, whose destructors must then not run. */
    puts("done");
    fflush(stdout);
    getchar();
    _exit(0);
}

OWN_FRAME void in_generated_code(void) {
#ifndef __aarch64__
    /* push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
    const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#else
    /* stp fp,lr,[sp,-16]!; mov fp,sp; 1: subs x0,x0,1; b.ne 1b; ldp fp,lr,[sp],16; ret */
    const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %zx compiled hot loop\n", (long)page, sizeof code);
    fclose(map);
    for (long end = used_us() + us; used_us() < end;)
        ((void (*)(long))page)(1000000);
}

/* The test overwrites this name in the binary. */
OWN_FRAME void placeholder_for_a_hostile_name_______(void) { spin(us); }
OWN_FRAME void hostile(void) { placeholder_for_a_hostile_name_______(); }

OWN_FRAME void cpp_method(void) __asm__("_ZN5space6WidgetIiE4drawEPKc");
void cpp_method(void) { spin(us); }
OWN_FRAME void rust_function(void) __asm__("_ZN4demo5inner4work17h0123456789abcdefE");
void rust_function(void) { cpp_method(); }
OWN_FRAME void mangled(void) { rust_function(); }

/* Here the number is of processes. */
OWN_FRAME void fork_many(void) {
    for (long each = 0; each < us / 1000; each++) {
        if (vfork() == 0) _exit(0);
        wait(NULL);
    }
}

#define SHAPE(name) if (!strcmp(argv[1], #name)) return name(), 0;

int main(int argc, char **argv) {
    us = atol(argv[2]) * 1000 * atol(getenv("OBSERVER_TEST_STRETCH") ?: "1");
    args = argv + 3;
    SHAPE(burn) SHAPE(in_signal) SHAPE(in_vfork) SHAPE(in_vdso) SHAPE(in_resolver) SHAPE(in_thread)
    SHAPE(under_buffer) SHAPE(too_deep) SHAPE(fork_and_exec) SHAPE(in_library)
    SHAPE(in_generated_code) SHAPE(hostile) SHAPE(mangled) SHAPE(fork_many)
    SHAPE(on_signal_stack) SHAPE(in_c_library) SHAPE(among_mappings) SHAPE(after_main)
#ifdef __GLIBC__
    SHAPE(in_coroutine)
#endif
    return 2;
}
