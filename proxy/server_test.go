package proxy

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"levee/backend/topology"
	"levee/internal/config"
	"levee/test/harness"
	"levee/test/launch"
)

// newBareServer serves the given builtins beside the usual ones. It has no cache, so no command may name a key.
func newBareServer(t *testing.T, extra map[string]*builtin) *Server {
	t.Helper()
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	redis, err := launch.StartRedis(t.Context(), launch.RedisOptions{})
	require.NoError(t, err)
	t.Cleanup(redis.Close)
	log := slog.New(slog.DiscardHandler)
	cfg := &config.Config{Listen: "127.0.0.1:0", Redis: config.Redis{URL: config.Secret(redis.URL()), Timeout: time.Second}}
	nodes, err := topology.Open(cfg.Redis, log)
	require.NoError(t, err)
	t.Cleanup(nodes.Close)
	server, err := New(Options{Config: cfg, Redis: nodes, Log: log})
	require.NoError(t, err)
	maps.Copy(server.builtins, extra)
	served := make(chan error)
	go func() { served <- server.Serve() }()
	t.Cleanup(func() {
		require.NoError(t, server.Shutdown(context.Background()))
		require.NoError(t, <-served)
	})
	return server
}

func TestPanicEndsOnlyItsSession(t *testing.T) {
	fail := func(*session, [][]byte) { panic("a fault in a command") }
	server := newBareServer(t, map[string]*builtin{
		"inline":    {arity: 1, run: fail},
		"offloaded": {arity: 1, traits: slow, run: fail},
	})
	bystander := harness.Dial(t, server.Addr().String())
	for _, name := range []string{"inline", "offloaded"} {
		_, err := harness.Dial(t, server.Addr().String()).Call(name)
		require.ErrorIs(t, err, io.EOF)
		bystander.Expect("PONG", "PING")
	}
	harness.Await(t, "the sessions to end", func() bool { return server.Clients() == 1 })
}

func TestShutdownCutsAClientThatNeverReads(t *testing.T) {
	server := newBareServer(t, nil)
	c := harness.Dial(t, server.Addr().String())
	require.NoError(t, c.WriteRaw(harness.Encode("ECHO", strings.Repeat("v", 32<<20))))
	harness.Await(t, "output to back up", func() bool {
		sessions := server.snapshot()
		return len(sessions) == 1 && sessions[0].wire.unsent() > 0
	})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, server.Shutdown(ctx), context.Canceled)
	require.Zero(t, server.Clients())
}
