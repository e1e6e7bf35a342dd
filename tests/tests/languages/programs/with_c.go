package main

/*
extern void fromC(void);

// It uses the frame pointer's register for something else, as optimised C may.
__attribute__((noipa)) static void c_spin(void) {
	for (int i = 0; i < 1000000; i++)
#ifdef __x86_64__
		__asm__ volatile("xor %%ebp, %%ebp" ::: "rbp");
#else
		__asm__ volatile("");
#endif
}

__attribute__((noipa)) static void c_work(void) {
	c_spin();
	fromC();
}
*/
import "C"

//export fromC
func fromC() { light(100000) }

func callC() { C.c_work() }

func init() { shapes["c"] = callC }
