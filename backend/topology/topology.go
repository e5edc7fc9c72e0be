// Package topology knows which Redis server is the primary for a key, whether Redis stands alone,
// is watched by Sentinel or is a Cluster.
package topology

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"levee/backend/link"
	"levee/internal/config"
)

const (
	pollEvery = 500 * time.Millisecond
	// refreshGap keeps a storm of redirections from becoming a storm of questions.
	refreshGap = 20 * time.Millisecond
)

// layout is one answer to "who is primary". It is immutable.
type layout struct {
	version   uint64
	primaries []string
	owners    []uint16 // per slot, an index into primaries plus 1, or 0; nil outside a Cluster
}

// Topology follows the primaries. It is safe for concurrent use.
type Topology struct {
	options   redis.Options // the way into any data server
	client    redis.UniversalClient
	clustered bool
	layout    atomic.Pointer[layout]

	// discover is nil for a standalone server. It and the next three belong to the polling goroutine.
	discover   func(ctx context.Context) (*layout, error)
	informants map[string]*redis.Client
	trusted    []string // the Cluster node that was believed last, asked first so that the layout does not flap
	believed   verdict  // the Sentinel's word that was believed last

	refresh chan struct{}
	stop    context.CancelFunc
	polling sync.WaitGroup
}

// Open looks for the primaries once, and keeps looking in the background. It fails only on bad settings.
func Open(cfg config.Redis, log *slog.Logger) (*Topology, error) {
	options, err := baseOptions(cfg)
	if err != nil {
		return nil, err
	}
	t := &Topology{options: *options, informants: map[string]*redis.Client{}, refresh: make(chan struct{}, 1)}
	t.layout.Store(&layout{})
	switch {
	case cfg.Sentinel != nil:
		t.useSentinel(cfg.Sentinel)
	case len(cfg.Cluster) > 0:
		t.useCluster(cfg.Cluster)
	default:
		t.client = redis.NewClient(options)
		t.layout.Store(&layout{primaries: []string{options.Addr}})
	}
	ctx, stop := context.WithCancel(context.Background())
	t.stop = stop
	if t.discover != nil {
		err := t.update(ctx, log, nil)
		t.polling.Go(func() { t.poll(ctx, log, err) })
	}
	return t, nil
}

func baseOptions(cfg config.Redis) (*redis.Options, error) {
	// Of a URL, only the way in counts. Its other options are meant for the application's own client.
	url, err := cfg.ParseURL()
	if err != nil {
		return nil, err
	}
	options := &redis.Options{
		Network: url.Network, Addr: url.Addr, DB: url.DB, TLSConfig: url.TLSConfig,
		Username: cmp.Or(cfg.Username, url.Username), Password: cmp.Or(string(cfg.Password), url.Password),
		AuthEmptyPassword: true, // or a user with nopass would be the default user
		DialTimeout:       cfg.Timeout, ReadTimeout: cfg.Timeout, WriteTimeout: cfg.Timeout, ContextTimeoutEnabled: true,
		MaxRetries: -1, DialerRetries: 1, DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	if cfg.TLS != nil {
		if options.TLSConfig, err = cfg.TLS.Load(); err != nil {
			return nil, err
		}
	}
	return options, nil
}

// universal gives the options of a client that finds the primaries through addrs.
func (t *Topology) universal(addrs []string) *redis.UniversalOptions {
	o := &t.options
	return &redis.UniversalOptions{
		Addrs: slices.Clone(addrs), Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword, TLSConfig: o.TLSConfig,
		DialTimeout: o.DialTimeout, ReadTimeout: o.ReadTimeout, WriteTimeout: o.WriteTimeout, ContextTimeoutEnabled: o.ContextTimeoutEnabled,
		MaxRetries: o.MaxRetries, DialerRetries: o.DialerRetries, DisableIdentity: o.DisableIdentity,
		MaintNotificationsConfig: o.MaintNotificationsConfig,
	}
}

func (t *Topology) poll(ctx context.Context, log *slog.Logger, err error) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-t.refresh:
		}
		err = t.update(ctx, log, err)
		time.Sleep(refreshGap)
	}
}

// update asks for the layout, and logs a failure unless it continues an earlier one.
func (t *Topology) update(ctx context.Context, log *slog.Logger, earlier error) error {
	next, err := t.discover(ctx)
	if err != nil {
		if earlier == nil && ctx.Err() == nil {
			log.Warn("cannot find Redis's primaries", "error", err)
		}
		return err
	}
	if now := t.layout.Load(); !slices.Equal(now.primaries, next.primaries) || !slices.Equal(now.owners, next.owners) {
		next.version = now.version + 1
		t.layout.Store(next)
		log.Info("found Redis's primaries", "primaries", next.primaries)
	}
	return nil
}

// informant returns a client for questions about the layout.
func (t *Topology) informant(addr, username, password string) *redis.Client {
	if t.informants[addr] == nil {
		options := t.options
		options.Addr, options.Username, options.Password = addr, username, password
		t.informants[addr] = redis.NewClient(&options)
	}
	return t.informants[addr]
}

// Refresh asks for an early look at the layout, after a redirection or a failure. It does not block.
func (t *Topology) Refresh() {
	select {
	case t.refresh <- struct{}{}:
	default:
	}
}

// Addr returns the primary of a slot, or "" if none is known.
func (t *Topology) Addr(slot int) string {
	l := t.layout.Load()
	switch {
	case l.owners == nil && len(l.primaries) > 0:
		return l.primaries[0]
	case l.owners == nil || l.owners[slot] == 0:
		return ""
	}
	return l.primaries[l.owners[slot]-1]
}

// Primaries returns every primary's address, sorted. The caller must not modify it.
func (t *Topology) Primaries() []string { return t.layout.Load().primaries }

// Version changes whenever a primary or a slot's owner does.
func (t *Topology) Version() uint64 { return t.layout.Load().version }

// Clustered reports whether Redis is a Cluster.
func (t *Topology) Clustered() bool { return t.clustered }

// DB is the database that the URL names.
func (t *Topology) DB() int { return t.options.DB }

// Client returns a go-redis client for commands that are off the hot path and safe to repeat.
func (t *Topology) Client() redis.UniversalClient { return t.client }

// Endpoint returns the way into the server at addr.
func (t *Topology) Endpoint(addr string) link.Endpoint {
	o := &t.options
	return link.Endpoint{
		Network: o.Network, Addr: addr, Username: o.Username, Password: o.Password, TLS: o.TLSConfig, Timeout: o.ReadTimeout,
	}
}

// Close stops following the primaries and closes the Client.
func (t *Topology) Close() {
	t.stop()
	t.polling.Wait()
	_ = t.client.Close()
	for _, informant := range t.informants {
		_ = informant.Close()
	}
}
