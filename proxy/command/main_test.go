package command

import (
	"cmp"
	"context"
	"log"
	"log/slog"
	"testing"

	"levee/backend"
	"levee/backend/topology"
	"levee/internal/config"
	"levee/internal/metrics"
	"levee/policy"
)

const settings = `
redis: {url: "unix:///dev/null"}
postgres: {url: "postgres://"}
keyspaces:
  - {pattern: "{key}", store: kv}
  - {pattern: "kept:{key}", store: kv, delete: false}
  - {pattern: "shop:{id}", table: shops, write: through}
  - {pattern: "draft:{id}", table: shops, write: through, delete: true}
  - {pattern: "stock:{id}", table: shops, value: stock, write: through}
  - {pattern: "off:{id}", table: shops}
  - {pattern: "aside:{id}", table: shops, write: aside}
  - {pattern: "query:{id}", query: SELECT $1}
`

var keyspaceOf func(key []byte) *policy.Keyspace

// TestMain takes the keyspaces of a Cache with no servers, which it closes first so that nothing else allocates.
func TestMain(m *testing.M) {
	quiet := slog.New(slog.DiscardHandler)
	cfg, err := config.Parse("settings", []byte(settings))
	if err != nil {
		log.Fatal(err)
	}
	redis, err := topology.Open(cfg.Redis, quiet)
	if err != nil {
		log.Fatal(err)
	}
	cache := policy.Open(policy.Options{Config: cfg, Postgres: catalog{}, Redis: redis, Metrics: metrics.New(), Log: quiet})
	if err := cache.Configure(context.Background(), cfg); err != nil {
		log.Fatal(err)
	}
	cache.Close()
	redis.Close()
	keyspaceOf = cache.Route
	m.Run()
}

// catalog is a database that only describes keyspaces.
type catalog struct{ backend.Database }

func (catalog) Identity(context.Context) (string, error) { return "", nil }
func (catalog) Address() string                          { return "" }
func (catalog) Ping(context.Context) error               { return nil }

func (catalog) Bind(_ context.Context, k *config.Keyspace) (backend.Source, error) {
	if cmp.Or(k.Store, k.Value) != "" {
		return source{shape: &backend.Shape{}}, nil
	}
	return source{shape: &backend.Shape{Kind: backend.KindTable, Fields: []backend.Field{
		{Name: "name", Type: "text"},
		{Name: "stock", Type: "bigint", Form: backend.FormInteger, Size: 64},
	}}}, nil
}

type source struct {
	backend.Source
	shape *backend.Shape
}

func (s source) Shape() *backend.Shape { return s.shape }
