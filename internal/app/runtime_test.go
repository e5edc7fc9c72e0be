package app

import (
	"context"
	"math"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// wait blocks with depth KiB of stack in use.
func wait(depth int, waiting *sync.WaitGroup, done <-chan struct{}) byte {
	var frame [1024]byte
	if frame[depth] = 1; depth > 0 {
		return wait(depth-1, waiting, done) + frame[depth/2]
	}
	waiting.Done()
	<-done
	return 0
}

// Each blocked or subscribed client has goroutines. Under a limit below their stacks, the collector would never rest.
func TestTheMemoryLimitLeavesRoomForStacks(t *testing.T) {
	t.Setenv("GOGC", "")
	t.Setenv("GOMEMLIMIT", "")
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	ctx, cancel := context.WithCancel(t.Context())
	var running, waiting sync.WaitGroup
	defer running.Wait()
	defer cancel()
	for range 2000 {
		waiting.Add(1)
		running.Go(func() { wait(20, &waiting, ctx.Done()) })
	}
	waiting.Wait()
	running.Go(func() { paceCollector(ctx, 0) })
	require.Eventually(t, func() bool { return debug.SetMemoryLimit(-1) != math.MaxInt64 }, time.Minute, paceEvery/10)

	var used runtime.MemStats
	runtime.ReadMemStats(&used)
	require.Greater(t, debug.SetMemoryLimit(-1), int64(used.StackInuse+used.HeapAlloc))
}
