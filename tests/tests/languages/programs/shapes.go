// shapes NAME SECONDS: stacks that profilers of Go get wrong. It writes Go's own profile to own.pb.gz.
package main

import (
	"math/rand"
	"os"
	"runtime/pprof"
	"strconv"
	"time"
)

var sink int
var kept [][]byte
var shapes = map[string]func(){"split": split, "allocate": allocate, "clock": clock, "grow": grow}

// It has a loop, since an emulator interrupts only at branches.
func mix(sum, n int) int {
	for i := 0; i < 2; i++ { sum = (sum*31 + n) % 1000003 } // inlined
	return sum
}

//go:noinline
func leaf(rounds int) (sum int) {
	for n := 0; n < rounds; n++ {
		sum = mix(sum, n) // call
	}
	return
}

//go:noinline
func heavy(rounds int) { sink += leaf(3 * rounds) }

//go:noinline
func light(rounds int) { sink += leaf(rounds) }

// A cycle of one length could fall in step with the samples.
func split() {
	rounds := 20000 + rand.Intn(100000)
	heavy(rounds)
	light(rounds)
}

// The runtime allocates these on the thread's own stack.
func allocate() {
	for n := 0; n < 100; n++ {
		kept = append(kept[:n%8], make([]byte, 40000))
	}
}

// The vDSO runs on the thread's own stack too.
func clock() {
	for n := 0; n < 10000; n++ {
		sink += time.Now().Nanosecond()
	}
}

//go:noinline
func descend(depth int) int {
	var buffer [64]int
	if buffer[depth%64] = depth; depth == 0 {
		return 0
	}
	return descend(depth-1) + buffer[sink&63]
}

func grow() {
	done := make(chan int)
	go func() { done <- descend(200) }()
	sink += <-done
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[2], 64)
	if stretch, err := strconv.ParseFloat(os.Getenv("OBSERVER_TEST_STRETCH"), 64); err == nil {
		seconds *= stretch
	}
	file, _ := os.Create("own.pb.gz")
	pprof.StartCPUProfile(file)
	for start := time.Now(); time.Since(start).Seconds() < seconds; {
		shapes[os.Args[1]]()
	}
	pprof.StopCPUProfile()
}
