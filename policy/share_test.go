package policy

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyCostlyRowsAreSharedOut(t *testing.T) {
	for perKey, want := range map[time.Duration]int{
		0: maxBatch, 20 * time.Microsecond: maxBatch, 50 * time.Microsecond: 30, time.Second: leastShare,
	} {
		require.Equal(t, want, shareOf(perKey, leastWork), perKey)
	}
}

func TestLargeValuesWeighMore(t *testing.T) {
	var k Keyspace
	k.noteValue(make([]byte, 4<<10))
	require.Equal(t, 1, k.keyWeight())
	k.noteValue(make([]byte, 1<<20))
	require.Equal(t, 65, k.keyWeight())
	for range 40 {
		k.noteValue(nil)
	}
	require.Equal(t, 1, k.keyWeight())
}
