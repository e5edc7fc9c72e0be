package postgres_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"levee/backend"
)

func TestStoreIsCreatedOnceAndOnlyByBind(t *testing.T) {
	bothWays(t, "CREATE TABLE other (key text PRIMARY KEY)", func(f *fixture) {
		keyspace := storeKeyspace("{key}")
		inspected, err := f.db.Inspect(f.Context(), &keyspace)
		require.NoError(f, err)
		assert.Equal(f, "true", f.text("to_regclass('kv') IS NULL"))

		var group errgroup.Group
		for range 4 {
			group.Go(func() error {
				_, err := f.db.Bind(f.Context(), &keyspace)
				return err
			})
		}
		require.NoError(f, group.Wait())
		assert.Equal(f, "2", f.text("SELECT count(*) FROM pg_indexes WHERE tablename = 'kv'"))
		assert.Equal(f, inspected.ID, f.bind(keyspace).Shape().ID)

		keyspace.Store = "other"
		assert.Contains(f, f.problems(keyspace)[0].Message, "not a store")
	})
}

func TestStoreKeepsAnyBytesAndExpiries(t *testing.T) {
	bothWays(t, "", func(f *fixture) {
		source := f.bind(storeKeyspace("{key}"))
		for _, text := range []string{"", "\x00\xff'\\", "NULL"} {
			f.set(source, text, text)
			assert.Equal(f, text, f.get(source, text))
		}
		const later, last = 4_102_444_800_123, 9_224_318_015_999_999
		_, err := f.write(source, backend.Change{Key: "a", Expires: later}, backend.Change{Key: "b", Expires: math.MaxInt64}, backend.Change{Key: "c", Expires: 1})
		require.NoError(f, err)
		rows := f.load(source, "a", "b", "c")
		assert.EqualValues(f, later, rows[0].Expires)
		assert.EqualValues(f, last, rows[1].Expires)
		assert.Zero(f, rows[2])

		tx := f.begin(source, "c")
		locked, err := tx.Lock(f.Context())
		require.NoError(f, err)
		assert.Zero(f, locked[0][0])
		reaped, err := source.(backend.Store).Reap(f.Context(), 10)
		require.NoError(f, err)
		assert.Zero(f, reaped, "a locked row is skipped")
		_, err = tx.Apply(f.Context(), 0, []backend.Change{put("c", "again")})
		require.NoError(f, err)
		_, err = tx.Commit(f.Context())
		require.NoError(f, err)
		assert.Equal(f, "again", f.get(source, "c"))
	})
}

func TestKeyspacesThatShareAStoreListTheirOwnLiveKeys(t *testing.T) {
	bothWays(t, "", func(f *fixture) {
		all := f.bind(storeKeyspace("{key}"))
		f.exec(`INSERT INTO kv SELECT key::bytea, '', NULL FROM unnest(ARRAY['', 'a:1', 'a:1:x', 'a:2:x', 'a;', 'b']) key;
			INSERT INTO kv SELECT ('a:' || n || ':x')::bytea, '', now() - interval '1 ms' FROM generate_series(3, 5) n`)
		for pattern, want := range map[string][]string{
			"{key}":    {"", "a:1", "a:1:x", "a:2:x", "a;", "b"},
			"a:{key}":  {"a:1", "a:1:x", "a:2:x"},
			"a:{id}:x": {"a:1:x", "a:2:x"},
			"b":        {"b"},
		} {
			store := f.bind(storeKeyspace(pattern)).(backend.Store)
			var listed []string
			for after, more := []byte(nil), true; more; more = after != nil {
				page, whole := backend.Page{After: after, Limit: 1}, backend.Page{Limit: 100}
				require.NoError(f, store.List(f.Context(), &page, &whole))
				require.Len(f, whole.Keys, len(want))
				for _, key := range page.Keys {
					listed = append(listed, string(key))
				}
				after = page.Next
			}
			assert.Equal(f, want, listed)
			scanned, err := f.scan(store, "")
			require.NoError(f, err)
			assert.Equal(f, want, scanned)
			size, err := store.Size(f.Context())
			require.NoError(f, err)
			assert.EqualValues(f, len(want), size)
		}
		for _, want := range []int{2, 1, 0} {
			reaped, err := all.(backend.Store).Reap(f.Context(), 2)
			require.NoError(f, err)
			assert.Equal(f, want, reaped)
		}
	})
}
