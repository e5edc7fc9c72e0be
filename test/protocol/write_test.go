package protocol

import (
	"testing"

	"github.com/stretchr/testify/require"

	"levee/test/harness"
)

// oneBatch has each command sent by a client of its own, and written in one batch: they queue
// behind a write that holds the proxy's only place in front of Postgres.
func oneBatch(t *testing.T, env *harness.Env, settings string, commands ...string) (*harness.Proxy, []*harness.Client) {
	t.Helper()
	link, viaLink := env.RelayPostgres()
	p := env.Start(patient, settings, viaLink, "postgres: {max_queries: 1}")
	gate := link.HoldRequest("opener")
	opener := ask(p, "SET", "shop:1000", "opener")
	reach(t, gate)
	clients := make([]*harness.Client, len(commands))
	for i, command := range commands {
		clients[i] = p.Dial()
		sendAll(t, clients[i], command)
		p.AwaitMetric(float64(i+1), "levee_queue_depth")
	}
	gate.Release()
	receive(t, "OK", opener)
	return p, clients
}

func names(env *harness.Env, upTo string) string {
	return env.Value(`SELECT string_agg(name, ' ' ORDER BY id) FROM shops WHERE id <= ` + upTo)
}

func TestClientsShareACommit(t *testing.T) {
	env := deploy(t, harness.Options{})
	_, clients := oneBatch(t, env, keyspaces(shops), "SET shop:1 a", "SET shop:2 b", "SET shop:3 c")
	receive(t, "OK", clients...)
	require.Equal(t, "1", env.Value(`SELECT count(DISTINCT xmin::text) FROM shops WHERE id <= 3`))
}

func TestRefusedRowFailsOnlyItsClient(t *testing.T) {
	env := deploy(t, harness.Options{})
	p, clients := oneBatch(t, env, keyspaces(shops), "SET shop:1 a", "SET shop:2 bad", "SET shop:3 c", "MSET shop:4 d shop:5 bad")
	receive(t, "OK", clients[0], clients[2])
	requireError(t, clients[1].Receive(), "ERR", "name_is_decent")
	requireError(t, clients[3].Receive(), "ERR", "name_is_decent")
	require.Equal(t, "a shop 2 c shop 4 shop 5", names(env, "5"))
	p.Dial().Expect("[a shop 2 c shop 4 shop 5]", "MGET", "shop:1", "shop:2", "shop:3", "shop:4", "shop:5")
	warm(t, p, "shop:2", "shop 2") // no mark was left

	replies := pipeline(t, p.Dial(), "SET shop:1 x", "SET shop:1 bad", "SET shop:2 y", "MGET shop:1 shop:2")
	require.Contains(t, replies[1], "name_is_decent")
	require.Equal(t, []string{"OK", replies[1], "OK", "[x y]"}, replies)
}

func TestLockedRowHoldsUpOnlyItsWriters(t *testing.T) {
	env := deploy(t, harness.Options{})
	release := hold(t, env, `SELECT FROM shops WHERE id = 2 FOR UPDATE`)
	p, clients := oneBatch(t, env, keyspaces(shops), "SET shop:1 a", "SET shop:2 b", "SET shop:3 c", "SET shop:2 b")
	receive(t, "OK", clients[0], clients[2])

	// Neither more writers of that row nor a batch that is large enough to lock the whole keyspace change that.
	waiting := []*harness.Client{clients[1], clients[3]}
	for range 10 {
		waiting = append(waiting, ask(p, "SET", "shop:2", "b"))
	}
	wide := []string{"MSET"}
	for id := 100; id < 300; id++ {
		wide = append(wide, key("shop", id), "wide")
	}
	p.Dial().Expect("OK", wide...)
	env.Start(patient, keyspaces(shops)).Dial().Expect("OK", wide...)
	p.Dial().Expect("shop 2", "GET", "shop:2")

	release()
	receive(t, "OK", waiting...)
	require.Equal(t, "a b c", names(env, "3"))
}

func TestLockedRowFailsOnlyItsCommandInTheEnd(t *testing.T) {
	env := deploy(t, harness.Options{})
	p := env.Start(patient, "postgres: {statement_timeout: 4s, queue_timeout: 1s}", keyspaces(shops))
	release := hold(t, env, `SELECT FROM shops WHERE id = 1 FOR UPDATE`)
	c := p.Dial()
	sendAll(t, c, "SET shop:2 before", "SET shop:1 new", "SET shop:3 after")
	receive(t, "OK", c)
	requireError(t, c.Receive(), "TRYAGAIN", "locked")
	receive(t, "OK", c)
	require.Equal(t, "shop 1 before after", names(env, "3"))
	release()
	warm(t, p, "shop:1", "shop 1")
	c.Expect("OK", "SET", "shop:1", "new")
}

func TestTriggerChangesAnotherRowOfTheBatch(t *testing.T) {
	env := deploy(t, harness.Options{})
	env.Exec(`CREATE FUNCTION echo() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN UPDATE shops SET name = 'echo-' || NEW.name WHERE id = 2; RETURN NULL; END $$;
		CREATE TRIGGER echo AFTER UPDATE ON shops FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION echo()`)
	p, clients := oneBatch(t, env, keyspaces(shops), "SET shop:2 b", "SET shop:1 a")
	receive(t, "OK", clients...)
	c := p.Dial()
	c.Expect("[a echo-a]", "MGET", "shop:1", "shop:2")
	require.Equal(t, "a echo-a", names(env, "2"))

	require.Equal(t, []string{"OK", "OK", "[c d]"}, pipeline(t, c, "SET shop:1 c", "SET shop:2 d", "MGET shop:1 shop:2"))
	require.Equal(t, "c d", names(env, "2"))
	require.Equal(t, []string{"OK", "echo-e"}, pipeline(t, c, "SET shop:1 e", "GETSET shop:2 f"))
}

func TestPipelineKeepsItsOrderWhilePostgresIsSlow(t *testing.T) {
	env := deploy(t, harness.Options{})
	link, viaLink := env.RelayPostgres()
	p := env.Start(patient, keyspaces(shops), viaLink)
	warm(t, p, "shop:1", "shop 1")
	gate, c := link.HoldRequest("first-write"), p.Dial()
	sendAll(t, c, "GET shop:1", "SET shop:1 first-write", "SET shop:1 b", "GET shop:1", "DEL shop:1", "GET shop:1", "SET shop:1 c")
	reach(t, gate)
	p.Dial().Expect("OK", "SET", "shop:2", "overtakes")
	gate.Release()
	require.Equal(t, []string{"shop 1", "OK", "OK", "b", "1", harness.Nil, "OK"}, receiveAll(c, 7))
	require.Equal(t, "c", names(env, "1"))
}

func TestLostCommitReplyIsUncertainAndNeverRepeated(t *testing.T) {
	env := deploy(t, harness.Options{})
	link, viaLink := env.RelayPostgres()
	p := env.Start(patient, keyspaces(store), viaLink)
	c := p.Dial()
	env.Exec(`INSERT INTO kv VALUES ('kv:n', '1')`)
	warm(t, p, "kv:n", "1")

	link.LoseReply("COMMIT\x00")
	requireError(t, c.Do("INCR", "kv:n"), "UNCERTAIN", "")
	eventually(t, c, "2", "GET", "kv:n") // the reply to preparing the COMMIT may have been the one lost
	c.Expect("3", "INCR", "kv:n")
}

func TestRedisLostAroundACommit(t *testing.T) {
	env := deploy(t, harness.Options{})
	redis, viaRedis := env.RelayRedis()
	postgres, viaPostgres := env.RelayPostgres()
	p, other := env.Start(patient, keyspaces(shops), viaRedis, viaPostgres), env.Start(patient, keyspaces(shops))
	c := p.Dial()
	warm(t, other, "shop:1", "shop 1")

	redis.LoseReply("shop:1")
	requireError(t, c.Do("SET", "shop:1", "unmarked"), "TRYAGAIN", "Redis")
	require.Equal(t, "shop 1", names(env, "1"))

	gate := postgres.HoldRequest("COMMIT\x00")
	c.Send("SET", "shop:1", "unsettled")
	reach(t, gate)
	redis.Refuse()
	gate.Release()
	requireError(t, c.Receive(), "UNCERTAIN", "the write is done")
	other.Dial().Expect("unsettled", "GET", "shop:1")
}

func TestWriteOutlivesItsMark(t *testing.T) {
	env := deploy(t, harness.Options{})
	link, viaLink := env.RelayPostgres()
	writer, reader := env.Start(patient, keyspaces(shops), viaLink), env.Start(patient, keyspaces(shops))
	gate := link.HoldRequest("new-name")
	w := ask(writer, "SET", "shop:1", "new-name")
	reach(t, gate)
	awaitMark(t, env, "shop:1")
	harness.Dial(t, env.Redis.Addr).Expect("1", "DEL", entry(env, "shop:1")) // as eviction would
	warm(t, reader, "shop:1", "shop 1")
	gate.Release()
	receive(t, "OK", w)
	warm(t, reader, "shop:1", "new-name")
}

func TestProxyKilledBetweenCommitAndSettle(t *testing.T) {
	env := deploy(t, harness.Options{})
	link, viaLink := env.RelayPostgres()
	writer, reader := env.Start(patient, keyspaces(shops), viaLink), env.Start(patient, keyspaces(shops))
	warm(t, reader, "shop:1", "shop 1")
	gate := link.HoldReply("COMMIT\x00")
	ask(writer, "SET", "shop:1", "new")
	reach(t, gate)
	harness.Await(t, "the commit", func() bool { return names(env, "1") == "new" })
	writer.Kill()
	reader.Dial().Expect("new", "GET", "shop:1")
}

// A command's marks travel while it reads Postgres. These tests hold them back until SQL has changed the row,
// and the feed has found nothing to drop.
func TestLateMarksCacheOnlyRowsThatStayedLocked(t *testing.T) {
	for name, c := range map[string]struct {
		key, condition string
		change         string
	}{
		"an absent row has no lock": {"shop:2000", "XX", `INSERT INTO shops VALUES (2000, 'by SQL')`},
		"the transaction is ended": {"shop:1", "NX", `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
			WHERE datname = current_database() AND state = 'idle in transaction'; UPDATE shops SET name = 'by SQL' WHERE id = 1`},
	} {
		t.Run(name, func(t *testing.T) {
			env := deploy(t, harness.Options{})
			link, viaLink := env.RelayRedis()
			p := env.Start(patient, keyspaces(shops), viaLink)
			gate := link.HoldRequest(c.key)
			w := ask(p, "SET", c.key, "never", c.condition)
			reach(t, gate)
			harness.Await(t, "the read", func() bool { return sessions(t, env, "state = 'idle in transaction'") == 1 })
			env.Exec(c.change)
			gate.Release()
			require.False(t, w.Receive().IsError())
			p.Dial().Expect("by SQL", "GET", c.key)
		})
	}
}

func TestARefusedConditionKeepsItsRowCached(t *testing.T) {
	env := deploy(t, harness.Options{})
	p := env.Start(patient, keyspaces(shops))
	c := p.Dial()
	c.Expect("0", "SETNX", "shop:1", "never")
	c.Expect("1", "DEL", "shop:2")
	c.Expect("shop 1", "GET", "shop:1")
	c.Expect("0", "EXISTS", "shop:2")
	require.Zero(t, loads(p))
}
