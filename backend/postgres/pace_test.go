package postgres_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"levee/backend"
)

const sleepy = `CREATE TABLE sleepy (key bytea PRIMARY KEY, value bytea NOT NULL CHECK (pg_sleep(0.001)::text = ''), expires_at timestamptz)`

func TestPaceFollowsWhatRowsCost(t *testing.T) {
	bothWays(t, sleepy, func(f *fixture) {
		keyspace := storeKeyspace("{key}")
		keyspace.Store = "sleepy"
		source := f.bind(keyspace)
		var changes []backend.Change
		var keys []string
		for i := range 8 {
			keys = append(keys, strconv.Itoa(i))
			changes = append(changes, backend.Change{Key: keys[i], Value: []byte("v")})
		}
		for tries := 0; source.Pace().Write < 500*time.Microsecond || source.Pace().Load == 0; tries++ {
			require.Less(f, tries, 500)
			_, err := f.write(source, changes...)
			require.NoError(f, err)
			require.Len(f, f.load(source, keys...), len(keys))
		}
		require.Positive(f, source.Pace().Commit)
	})
}
