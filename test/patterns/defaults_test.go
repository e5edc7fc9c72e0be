package patterns_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"levee/test/harness"
)

// generous gives a new shop a count that only Postgres knows.
const generous = shops + `ALTER TABLE shops ALTER visits SET DEFAULT 100;`

// eachWayToANewRow runs a test after shop:1 has been created in each way that leaves its defaults to the flush.
func eachWayToANewRow(t *testing.T, test func(t *testing.T, env *harness.Env, proxy *harness.Proxy, resume func())) {
	t.Helper()
	for name, way := range map[string]struct {
		sql      string
		commands []string
	}{
		"unread":   {`DELETE FROM shops`, []string{`SET shop:1 {"name":"new"}`}},
		"absent":   {`DELETE FROM shops`, []string{"HSET shop:1 name new"}},
		"replaced": {`UPDATE shops SET visits = 7`, []string{"DEL shop:1", "HSET shop:1 name new"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{Redis: persistent()})
			env.Exec(generous + way.sql)
			proxy := env.Start(patient, behindShops)
			resume := stallFlush(t, env, "shop:{id}")
			require.Subset(t, []string{"OK", "1"}, pipeline(t, proxy.Dial(), way.commands...))
			test(t, env, proxy, resume)
		})
	}
}

// resumeOnceAwaited lets the flush go on when the request that was just sent has found the key pending.
func resumeOnceAwaited(t *testing.T, env *harness.Env, resume func()) {
	t.Helper()
	harness.Await(t, "a wait for the flush", func() bool { return strings.Contains(redis(t, env, "INFO", "commandstats"), "cmdstat_xrevrange") })
	resume()
}

func TestAReadOfANewRowShowsItsDefaults(t *testing.T) {
	t.Parallel()
	eachWayToANewRow(t, func(t *testing.T, env *harness.Env, proxy *harness.Proxy, resume func()) {
		c := proxy.Dial()
		c.Send("GET", "shop:1")
		resumeOnceAwaited(t, env, resume)
		require.JSONEq(t, `{"id":1,"name":"new","visits":100}`, c.Receive().String())
	})
}

func TestAnIncrementOfANewRowCountsFromItsDefault(t *testing.T) {
	t.Parallel()
	eachWayToANewRow(t, func(t *testing.T, env *harness.Env, proxy *harness.Proxy, resume func()) {
		c := proxy.Dial()
		c.Send("HINCRBY", "shop:1", "visits", "1")
		resumeOnceAwaited(t, env, resume)
		require.Equal(t, "101", c.Receive().String())
		c.Expect("OK", "LEVEE", "SYNC")
		require.Equal(t, "(1,new,101)", env.Value(`SELECT shops::text FROM shops WHERE id = 1`))
	})
}

func TestARequestThatCannotGetItsDefaultsChangesNothing(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{Redis: persistent()})
	env.Exec(generous)
	link, viaLink := env.RelayPostgres()
	c := env.Start(viaLink, behindShops).Dial()
	resume := stallFlush(t, env, "shop:{id}")
	c.Expect("1", "HSET", "shop:9", "name", "new")
	link.Refuse()
	replies := pipeline(t, c, `SET shop:8 {"name":"before"}`, "HINCRBY shop:9 visits 1", `SET shop:7 {"name":"after"}`, "GET shop:9")
	require.Regexp(t, `^\[OK( \(error\) TRYAGAIN.*){3}\]$`, fmt.Sprint(replies))
	link.Heal()
	resume()
	awaitReply(t, c, "OK", "LEVEE", "SYNC")
	require.Equal(t, "(8,before,100) (9,new,100)", env.Value(`SELECT string_agg(shops::text, ' ' ORDER BY id) FROM shops WHERE id > 3`))
}

func TestARowIsCreatedAndCountedBesideAKeyThatIsAlwaysQueued(t *testing.T) {
	t.Parallel()
	const rounds = 10
	env := harness.New(t, harness.Options{Redis: persistent()})
	env.Exec(generous)
	proxies := env.StartN(2, patient, behindShops)
	rival, stop, counted := proxies[0].Dial(), make(chan struct{}), make(chan int, 1)
	go func() {
		for n := 0; ; {
			select {
			case <-stop:
				counted <- n
				return
			default:
			}
			if reply, err := rival.Call("HINCRBY", "shop:1", "visits", "1"); err == nil && !reply.IsError() {
				n++
			}
		}
	}()
	c := proxies[1].Dial()
	for round := range rounds {
		piped, atomic := fmt.Sprint("shop:", 10+round), fmt.Sprint("shop:", 100+round)
		replies := pipeline(t, c, "HSET "+piped+" name new", "HINCRBY "+piped+" visits 1", "HINCRBY shop:1 visits 1", "HINCRBY "+piped+" visits 1")
		require.Regexp(t, `^\[1 101 \d+ 102\]$`, fmt.Sprint(replies))
		replies = pipeline(t, c, "MULTI", "HSET "+atomic+" name new", "HINCRBY "+atomic+" visits 2", "HINCRBY shop:1 visits 1", "EXEC")
		require.Regexp(t, `^\[1 102 \d+\]$`, replies[4])
	}
	close(stop)
	want := <-counted + 2*rounds
	c.Expect("OK", "LEVEE", "SYNC")
	require.Equal(t, strconv.Itoa(want), env.Value(`SELECT visits FROM shops WHERE id = 1`))
	require.Equal(t, strconv.Itoa(2*rounds), env.Value(`SELECT count(*) FROM shops WHERE visits = 102 AND id > 3`))
}

func TestARetryNeverUndoesAWriteThatWentPastTheQueue(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{Redis: persistent()})
	env.Exec(capped + `ALTER TABLE shops ALTER name SET DEFAULT 'unnamed'`)
	c := env.Start(patient, behindShops).Dial()
	require.Equal(t, []string{"OK", "1"}, pipeline(t, c, `SET shop:9 {"visits":11}`, "HINCRBY shop:9 visits 1"))
	c.Expect("0", "LEVEE", "DEADLETTERS", "RETRY")
	require.Regexp(t, `shop:9.*overtaken`, c.Do("LEVEE", "DEADLETTERS").String())
}

// The second increment reads the row while the first is being written through, and is queued only after that.
func TestAnIncrementIsNotBuiltOnARowThatWasBeingWrittenThrough(t *testing.T) {
	t.Parallel()
	const unfed = `keyspaces: [{pattern: "shop:{id}", table: shops, write: behind, changes: none}]`
	env := harness.New(t, harness.Options{Postgres: ownPostgres(), Redis: persistent()})
	env.Exec(generous)
	toPostgres, viaPostgres := env.RelayPostgres()
	toRedis, viaRedis := env.RelayRedis()
	first, second := env.Start(patient, viaPostgres, unfed).Dial(), env.Start(patient, viaRedis, unfed).Dial()
	pipeline(t, first, "MULTI", "HSET shop:9 name new", "HINCRBY shop:9 visits 1", "HINCRBY shop:1 visits 1")
	commit := toPostgres.HoldRequest("COMMIT")
	first.Send("EXEC")
	awaitGate(t, commit)
	enqueue := toRedis.HoldRequest("#duty:hold:")
	second.Send("HINCRBY", "shop:1", "visits", "1")
	awaitGate(t, enqueue)
	commit.Release()
	require.Equal(t, "[1 101 1]", first.Receive().String())
	enqueue.Release()
	require.Equal(t, "2", second.Receive().String())
}
