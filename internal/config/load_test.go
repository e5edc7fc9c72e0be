package config

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// servers takes lines 1 and 2 of a file.
const servers = "redis: {url: redis://127.0.0.1:6379}\npostgres: {url: postgres://app@127.0.0.1/shop}\n"

func parse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse("levee.yaml", []byte(text))
	require.NoError(t, err)
	return c
}

func TestDefaults(t *testing.T) {
	c := parse(t, servers+`
users: [{password: p}]
keyspaces:
  - {pattern: "shop:{id}", table: shops}
  - {pattern: "{key}", store: levee_kv}
  - {pattern: "rating:{id}", query: SELECT $1, depends_on: {reviews: {id: shop_id}, rules: }}
  - {pattern: "kept:{key}", store: kept, delete: false, changes: none, ttl: never, jitter: 0}
`)
	assert.Equal(t, "127.0.0.1:6380", c.Listen)
	assert.Equal(t, Bytes(64<<20), c.NearCache)
	assert.Equal(t, 5*time.Second, c.MaxFeedLag)
	assert.Equal(t, Postgres{
		URL: "postgres://app@127.0.0.1/shop", ReplicationURL: "postgres://app@127.0.0.1/shop", Publication: "levee",
		MaxQueries: 8, MaxQueue: 10000, QueueTimeout: time.Second, StatementTimeout: 2 * time.Second, IdleTimeout: 30 * time.Second,
	}, c.Postgres)
	assert.Equal(t, []User{{Name: "default", Password: "p", Keys: []string{"*"}, Access: AccessWrite}}, c.Users)
	assert.Nil(t, c.TLS)
	assert.Equal(t, Keyspace{
		Pattern: "shop:{id}", Table: "shops", Write: WriteOff, MaxBacklog: 100000, TTL: 30 * time.Minute, NegativeTTL: 10 * time.Second,
		Jitter: 0.2, Rebuild: RebuildBackground, Changes: ChangesWAL, Bloom: true, BloomRate: 0.001,
	}, c.Keyspaces[0])

	kv, rating, kept := c.Keyspaces[1], c.Keyspaces[2], c.Keyspaces[3]
	assert.True(t, kv.Write == WriteThrough && kv.Delete && kv.Bloom)
	assert.True(t, rating.Write == WriteOff && !rating.Bloom)
	assert.Equal(t, "SELECT $1", rating.Query)
	assert.Equal(t, map[string]map[string]string{"reviews": {"id": "shop_id"}, "rules": nil}, rating.DependsOn)
	assert.True(t, !kept.Delete && !kept.Bloom && kept.TTL == Never && kept.Jitter == 0)
}

func TestMinimalTakesURLsLiterally(t *testing.T) {
	c, err := Minimal("postgres://app:${x}@h/db", "redis://h:1")
	require.NoError(t, err)
	assert.Equal(t, Secret("postgres://app:${x}@h/db"), c.Postgres.ReplicationURL)
	assert.Equal(t, "levee_kv", c.Keyspaces[0].Store)
	assert.Equal(t, WriteThrough, c.Keyspaces[0].Write)

	_, err = Minimal("", "h:1")
	assert.ErrorContains(t, err, "postgres.url is missing")
	assert.ErrorContains(t, err, "redis.url is not a Redis URL")
	_, err = Minimal("postgres://localhost/app", "redis://localhost?ssl_cert_reqs=none")
	assert.ErrorContains(t, err, "redis.url has an unknown or malformed option")
}

func TestLoadsTheSameHoweverItWasSaved(t *testing.T) {
	const plain = servers + `near_cache: 1GiB
clients: {max: 10}
keyspaces:
  - pattern: "r:{id}"
    ttl: 48h
    write: off
    query: |
      SELECT 1
      FROM t
  - {pattern: "s:{id}", table: s, delete: true, jitter: 0.5}
`
	var utf16 strings.Builder
	for _, b := range []byte(plain) {
		utf16.Write([]byte{b, 0})
	}
	want := parse(t, plain)
	for name, text := range map[string]string{
		"CRLF":      strings.ReplaceAll(plain, "\n", "\r\n"),
		"BOM":       "\uFEFF" + plain,
		"UTF-16":    "\xff\xfe" + utf16.String(),
		"documents": "---\n" + plain + "---\n",
		"quoted":    strings.NewReplacer(": 10", `: "10"`, "0.5", "'0.5'", "true", `"true"`, "off", `"off"`).Replace(plain),
		"respelt":   strings.NewReplacer(": 10", ": 010", "1GiB", "1024 mib", "48h", "2d", "true", "Yes", "off", "OFF").Replace(plain),
	} {
		got := parse(t, text)
		got.lines = want.lines
		assert.Equal(t, want, got, name)
	}
}

func TestAnchorsAndMerges(t *testing.T) {
	c := parse(t, servers+`keyspaces:
  - &first {pattern: "a:{id}", table: a, ttl: &short 1m, <<: *first}
  - {<<: [*first], pattern: "b:{id}", negative_ttl: *short}
`)
	second := c.Keyspaces[1]
	assert.Equal(t, "b:{id}", second.Pattern)
	assert.True(t, second.Table == "a" && second.TTL == time.Minute && second.NegativeTTL == time.Minute)
}

func TestVariablesAreTextNotSyntax(t *testing.T) {
	t.Setenv("LEVEE_TEST_PASSWORD", "a: b\n#c ${HOME} \"")
	t.Setenv("LEVEE_TEST_MAX", "12")
	c := parse(t, servers+`# ${LEVEE_TEST_UNSET} in a comment
namespace: ${LEVEE_TEST_UNSET:-shop}_eu
clients:
  max: ${LEVEE_TEST_MAX}
users:
  - password: ${LEVEE_TEST_PASSWORD}
keyspaces:
  - {pattern: "price:$${id}", query: "SELECT $1, $$x$$"}
`)
	assert.Equal(t, "shop_eu", c.Namespace)
	assert.Equal(t, 12, c.Clients.Max)
	assert.Equal(t, "a: b\n#c ${HOME} \"", string(c.Users[0].Password))
	assert.Equal(t, "price:${id}", c.Keyspaces[0].Pattern)
	assert.Equal(t, "SELECT $1, $$x$$", c.Keyspaces[0].Query)
}

func TestSecretFromAFileBesideTheSettings(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "password"), []byte("\uFEFF two words \r\n"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "levee.yaml"), []byte(servers+"users: [{password: {file: password}}]"), 0o600))
	c, err := Load(filepath.Join(dir, "levee.yaml"))
	require.NoError(t, err)
	assert.Equal(t, " two words ", string(c.Users[0].Password))

	_, err = Load(filepath.Join(dir, "absent.yaml"))
	assert.ErrorContains(t, err, "absent.yaml: cannot be read: no such file")
}

func TestSecretsAreNeverShown(t *testing.T) {
	c := parse(t, "redis: {url: 'redis://:hunter2@h:1'}\npostgres: {url: password=hunter2}\nusers: [{password: hunter2}]")
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v %s %q", c, c, c, c.Redis.URL, c.Redis.URL)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "config", c, "url", c.Redis.URL)
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "config", c, "url", c.Redis.URL)
	assert.NotContains(t, out.String(), "hunter2")

	t.Setenv("LEVEE_TEST_PASSWORD", "hunter2")
	for _, text := range []string{
		"redis: {url: 'redis://:hunter2@h:port'}",
		"redis: redis://:hunter2@h:1",
		"redis: {cluster: ['redis://:hunter2@h:1']}",
		"postgres: {url: 'mysql://u:hunter2@h'}",
		"postgres: {url:postgres://u:hunter2@h}",
		"users:\n- password: *hunter2",
		"users:\n- password: !hunter2",
		"users:\n- password: {hunter2}",
		"users:\n- password: [hunter2]",
		"tls: {cert: config.go, key: hunter2}",
		"near_cache: ${LEVEE_TEST_PASSWORD}",
	} {
		_, err := Parse("levee.yaml", []byte(text))
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestNeedsRestart(t *testing.T) {
	old := parse(t, servers)
	reloadable := servers + "clients: {max: 5}\nusers: [{password: p}]\nkeyspaces: [{pattern: '{k}', store: s}]\n"
	assert.Empty(t, old.NeedsRestart(parse(t, reloadable)))

	next := parse(t, reloadable+"listen: 127.0.0.1:1\ncache: {lease: 2s}\n")
	next.TLS = &TLS{}
	assert.Equal(t, []string{"listen", "cache.lease", "tls"}, old.NeedsRestart(next))
}

func FuzzParse(f *testing.F) {
	f.Add(servers + "keyspaces:\n  - &a {pattern: 'a:{id}', table: a, bounds: {id: {min: 1}}}\n  - <<: *a\n")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "file") || strings.Contains(text, "tls") {
			return // these read whatever path the fuzzer makes up
		}
		c, err := Parse("levee.yaml", []byte(text))
		if err == nil {
			assert.Empty(t, c.Validate())
		} else {
			assert.Contains(t, err.Error(), "fix: ")
		}
	})
}
