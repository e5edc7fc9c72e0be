package policy

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"levee/backend"
	"levee/internal/config"
	"levee/internal/metrics"
)

// parcel is a request that reports its failure.
type parcel struct {
	keys   int
	failed chan error
}

func (p parcel) weight() int    { return p.keys }
func (p parcel) fail(err error) { p.failed <- err }

// bench is a batcher of up to 10 keys a batch, whose batches run until the test lets them go.
type bench struct {
	batcher[parcel]
	started chan []int // each batch's weights
	proceed chan struct{}
	failed  chan error
}

func newBench(t *testing.T, limits config.Postgres) *bench {
	c := &Cache{cfg: &config.Config{Postgres: limits}}
	c.ctx, c.stop = context.WithCancel(t.Context())
	c.admission.free = limits.MaxQueries
	b := &bench{started: make(chan []int, 10), proceed: make(chan struct{}), failed: make(chan error, 10)}
	b.batcher = batcher[parcel]{
		cache: c, space: &Keyspace{metrics: metrics.New().Keyspace("k")}, tenant: &tenant{}, limit: fixed(10),
		run: func(batch []parcel, leave func()) {
			var weights []int
			for _, p := range batch {
				weights = append(weights, p.keys)
			}
			b.started <- weights
			<-b.proceed
			leave()
		},
	}
	t.Cleanup(func() {
		close(b.proceed)
		c.workers.Wait()
		require.Equal(t, limits.MaxQueries, c.admission.vacant())
	})
	return b
}

func (b *bench) send(weights ...int) {
	for _, keys := range weights {
		b.add(parcel{keys, b.failed})
	}
}

func TestABatchIsWhatArrivedMeanwhile(t *testing.T) {
	b := newBench(t, config.Postgres{MaxQueries: 1, MaxQueue: 100, QueueTimeout: time.Hour})
	b.send(1)
	require.Equal(t, []int{1}, <-b.started)
	b.send(4, 6, 1, 25, 2)
	for _, want := range [][]int{{4, 6}, {1}, {25}, {2}} {
		b.proceed <- struct{}{}
		require.Equal(t, want, <-b.started)
	}
}

func TestASlowBatchHoldsUpNoOther(t *testing.T) {
	b := newBench(t, config.Postgres{MaxQueries: 8, MaxQueue: 100, QueueTimeout: time.Hour})
	for keys := range 4 {
		b.send(keys)
		require.Equal(t, []int{keys}, <-b.started)
	}
}

func TestTheQueueIsBounded(t *testing.T) {
	b := newBench(t, config.Postgres{MaxQueries: 1, MaxQueue: 2, QueueTimeout: time.Hour})
	b.send(1)
	<-b.started
	b.send(2, 3, 4)
	require.Equal(t, errQueueFull, <-b.failed)
	b.proceed <- struct{}{}
	require.Equal(t, []int{2, 3}, <-b.started)
}

func TestQueuedRequestsTimeOut(t *testing.T) {
	b := newBench(t, config.Postgres{MaxQueries: 1, MaxQueue: 100, QueueTimeout: time.Millisecond})
	var other tenant
	require.True(t, b.cache.admission.tryEnter(&other))
	b.send(1)
	require.Equal(t, errQueueTimeout, <-b.failed)
	b.cache.admission.leave(&other)
	b.cache.workers.Wait()
	require.Empty(t, b.started)
}

func TestAnOpenBreakerFailsTheQueue(t *testing.T) {
	b := newBench(t, config.Postgres{MaxQueries: 1, MaxQueue: 100, QueueTimeout: time.Hour})
	down := backend.Errorf(backend.Down, "no route")
	b.cache.breaker.trip(slog.New(slog.DiscardHandler), down)
	b.send(1)
	require.Equal(t, down, <-b.failed)
}

func TestAFullShareOvertakes(t *testing.T) {
	b := newBench(t, config.Postgres{MaxQueries: 100, MaxQueue: 100, QueueTimeout: time.Hour})
	b.share, b.ticking = fixed(5), true // with no ticks, no batch counts as slow
	b.send(1)
	require.Equal(t, []int{1}, <-b.started)
	for range maxShares - 1 {
		b.send(2, 3)
		require.Equal(t, []int{2, 3}, <-b.started)
	}
	b.send(4, 1, 2)
	require.Equal(t, 3, b.depth())
	b.proceed <- struct{}{}
	require.Equal(t, []int{4, 1}, <-b.started)
	require.Equal(t, 1, b.depth())
}

func TestAShareIsNotCutBelowItsLeast(t *testing.T) {
	b := newBench(t, config.Postgres{MaxQueries: 1, MaxQueue: 100, QueueTimeout: time.Hour})
	b.limit, b.share = fixed(maxBatch), fixed(leastShare)
	b.send(1)
	<-b.started
	b.send(5, 5, 5)
	b.proceed <- struct{}{}
	require.Equal(t, []int{5, 5}, <-b.started, "a smaller batch is never timed, so the share could not grow again")
}

func TestTakingABatchDoesNotMoveALongQueue(t *testing.T) {
	b := batcher[parcel]{limit: fixed(1), active: &lane{}, ticking: true}
	b.add(slices.Repeat([]parcel{{keys: 1}}, 1000)...)
	last := &b.queue[len(b.queue)-1]
	require.Len(t, b.take(&lane{}), 1)
	require.Same(t, last, &b.queue[len(b.queue)-1])
}
