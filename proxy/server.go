// Package proxy is the side of Levee that speaks the Redis protocol. It accepts clients, sends commands on
// Postgres-backed keys to the cache and the rest to Redis, and answers connection commands itself.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"levee/backend/topology"
	"levee/backend/upstream"
	"levee/internal/config"
	"levee/internal/metrics"
	"levee/policy"
	"levee/proxy/access"
)

const (
	// sweepEvery is how often idle clients are looked for, and so the precision of their timeout.
	sweepEvery = 250 * time.Millisecond
	// acceptPause follows a failure to accept, such as running out of file descriptors.
	acceptPause = 50 * time.Millisecond
)

// settings is what Reload replaces. It is immutable.
type settings struct {
	users      *access.Users
	tls        *tls.Config // nil for plain connections
	clients    config.Clients
	allowFlush bool
	reach      reach
}

// Server serves the clients of one listener.
type Server struct {
	cache    *policy.Cache
	topology *topology.Topology
	upstream *upstream.Pool
	builtins map[string]*builtin
	cursors  *cursors
	status   func() metrics.Status
	version  string
	log      *slog.Logger
	started  time.Time

	listener net.Listener
	loop     *eventLoop
	settings atomic.Pointer[settings]
	uptime   atomic.Int64 // a time.Duration as of the latest sweep, so that a request need not read the clock

	stopped  chan struct{}
	stopping sync.Once
	runArgs  atomic.Int64   // in the runs under way
	live     sync.WaitGroup // sessions
	tasks    sync.WaitGroup // the sweeper, and the goroutines that sessions start

	mu       sync.Mutex
	sessions map[int64]*session
	lastID   int64
	draining bool
}

// Options is what a Server is made of.
type Options struct {
	Config  *config.Config
	Cache   *policy.Cache
	Redis   *topology.Topology
	Status  func() metrics.Status // of the whole proxy
	Version string
	Log     *slog.Logger
}

// New listens on the configured address. Redis and Postgres may be down. Call Shutdown to release the Server.
func New(o Options) (*Server, error) {
	s := &Server{
		cache: o.Cache, topology: o.Redis, builtins: builtins(), status: o.Status, version: o.Version, log: o.Log, started: time.Now(),
		stopped: make(chan struct{}), sessions: map[int64]*session{},
	}
	err := s.Reload(o.Config)
	if err != nil {
		return nil, err
	}
	if s.listener, err = listen(o.Config.Listen); err != nil {
		return nil, err
	}
	if s.loop, err = newEventLoop(); err != nil {
		return nil, errors.Join(err, s.listener.Close())
	}
	s.upstream = upstream.NewPool(o.Redis)
	s.cursors = newCursors(s.upstream, o.Redis, o.Config.Namespace)
	s.tasks.Go(s.sweep)
	return s, nil
}

// Addr returns the address that the Server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Clients returns the number of connected clients.
func (s *Server) Clients() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.sessions)
}

// Serve accepts clients until Shutdown, and then returns nil.
func (s *Server) Serve() error {
	for failing := false; ; {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err == nil {
			err = s.admit(conn)
		}
		if err != nil {
			if !failing {
				s.log.Warn("cannot accept clients", "error", err)
			}
			time.Sleep(acceptPause)
		}
		failing = err != nil
	}
}

// admit gives a connection its session, or closes it.
func (s *Server) admit(conn net.Conn) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.settings.Load()
	if full := now.clients.Max > 0 && len(s.sessions) >= now.clients.Max; full || s.draining {
		if full && now.tls == nil {
			_, _ = conn.Write([]byte("-ERR max number of clients reached\r\n")) // A new socket has room for it.
		}
		_ = conn.Close()
		return nil
	}
	s.lastID++
	client := newSession(s, s.lastID, conn, now)
	if now.tls != nil {
		client.tls = newSecured(client, conn, now.tls)
	}
	if err := s.loop.adopt(client, conn); err != nil {
		client.cancel()
		return err
	}
	if client.tls != nil {
		s.tasks.Go(client.tls.handshake)
	}
	s.sessions[client.id] = client
	s.live.Add(1)
	return nil
}

func (s *Server) forget(client *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.sessions[client.id]; known {
		delete(s.sessions, client.id)
		s.live.Done()
	}
}

func (s *Server) snapshot() []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.sessions))
}

// Reload applies new users, certificates and limits. After an error the old ones stay.
func (s *Server) Reload(cfg *config.Config) error {
	next := &settings{
		users: access.NewUsers(cfg.Users), clients: cfg.Clients, allowFlush: cfg.AllowFlush, reach: newReach(cfg.Keyspaces),
	}
	if cfg.TLS != nil {
		var err error
		if next.tls, err = cfg.TLS.Load(); err != nil {
			return err
		}
	}
	s.settings.Store(next)
	for _, client := range s.snapshot() {
		client.reconsider()
	}
	return nil
}

func (s *Server) sweep() {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-s.stopped:
			return
		}
		s.uptime.Store(int64(time.Since(s.started)))
		if limit := s.settings.Load().clients.IdleTimeout; limit > 0 {
			for _, client := range s.snapshot() {
				if client.idleFor() > limit+sweepEvery {
					client.abort()
				}
			}
		}
	}
}

// Shutdown stops accepting clients and reading requests, answers the requests already read, and closes
// each connection. If ctx ends first, it cuts the clients that are left and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) (err error) {
	s.stopping.Do(func() {
		s.mu.Lock()
		s.draining = true
		s.mu.Unlock()
		_ = s.listener.Close()
		for _, client := range s.snapshot() {
			client.hangUp()
		}
		cut := make(chan struct{})
		spare := context.AfterFunc(ctx, func() {
			defer close(cut)
			for _, client := range s.snapshot() {
				client.abort()
			}
			s.upstream.Close()
		})
		s.live.Wait()
		if spare() {
			s.upstream.Close()
		} else {
			<-cut
			err = ctx.Err()
		}
		close(s.stopped)
		s.loop.close()
		s.tasks.Wait()
	})
	return err
}
