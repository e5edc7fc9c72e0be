package proxy

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/backend/upstream"
)

// section is one part of INFO's reply.
type section struct {
	title string
	lines func(*Server) []string
}

// sections presents Levee as a standalone primary that is ready.
func sections() []section {
	fixed := func(lines ...string) func(*Server) []string { return func(*Server) []string { return lines } }
	return []section{
		{"Server", (*Server).serverLines},
		{"Clients", func(s *Server) []string {
			return []string{fmt.Sprint("connected_clients:", s.Clients()), fmt.Sprint("maxclients:", s.settings.Load().clients.Max)}
		}},
		{"Memory", func(s *Server) []string { return s.redisLines("memory") }},
		{"Persistence", fixed("loading:0", "async_loading:0")},
		{"Stats", func(s *Server) []string { return s.redisLines("stats") }},
		{"Replication", fixed("role:master", "connected_slaves:0")},
		{"Cluster", fixed("cluster_enabled:0")},
		{"Levee", (*Server).leveeLines},
	}
}

func (s *session) info(args [][]byte) {
	asked := func(name string) bool {
		return slices.ContainsFunc(args[1:], func(arg []byte) bool { return is(arg, name) })
	}
	everything := len(args) == 1 || asked("default") || asked("all") || asked("everything")
	var parts []string
	for _, section := range sections() {
		if everything || asked(section.title) {
			parts = append(parts, formatSection(section.title, section.lines(s.server)))
		}
	}
	if everything || asked("Keyspace") {
		var lines []string
		if asked("Keyspace") { // Counting walks the keys, which is too slow for the INFO that clients send as they connect.
			var err error
			if lines, err = s.keyspaceLines(); err != nil {
				writeError(&s.out, err)
				return
			}
		}
		parts = append(parts, formatSection("Keyspace", lines))
	}
	s.out.Verbatim(strings.Join(parts, "\r\n"))
}

// keyspaceLines gives the DBSIZE of each database that has keys.
func (s *session) keyspaceLines() (lines []string, err error) {
	databases, err := s.server.usedDatabases()
	if err != nil {
		return nil, err
	}
	for _, db := range databases {
		size, err := s.countKeys(db)
		if err != nil {
			return nil, err
		}
		if size > 0 {
			lines = append(lines, fmt.Sprintf("db%d:keys=%d", db, size))
		}
	}
	return lines, nil
}

func formatSection(title string, lines []string) string {
	return strings.Join(append([]string{"# " + title}, lines...), "\r\n") + "\r\n"
}

func (s *Server) serverLines() []string {
	port := 0
	if addr, ok := s.Addr().(*net.TCPAddr); ok {
		port = addr.Port
	}
	uptime := time.Since(s.started)
	return []string{
		"redis_version:" + s.redisVersion(),
		"redis_mode:standalone",
		fmt.Sprint("arch_bits:", strconv.IntSize),
		fmt.Sprint("process_id:", os.Getpid()),
		fmt.Sprint("tcp_port:", port),
		fmt.Sprint("uptime_in_seconds:", int64(uptime/time.Second)),
		fmt.Sprint("uptime_in_days:", int64(uptime/(24*time.Hour))),
	}
}

// redisLines returns a section of Redis's own INFO. Clients wait for INFO when they connect,
// so it is empty rather than late while Redis is down.
func (s *Server) redisLines(name string) []string {
	if !s.cache.Status().RedisUp {
		return nil
	}
	reply, err := s.upstream.AskAny(upstream.Route{Protocol: 2}, "INFO", name)
	if err != nil {
		return nil
	}
	return strings.Split(strings.TrimSpace(string(reply.Bytes())), "\r\n")[1:]
}

func (s *Server) leveeLines() []string {
	status := s.status()
	return []string{
		"levee_version:" + s.version,
		"levee_redis_up:" + flag(status.RedisUp),
		"levee_postgres_up:" + flag(status.PostgresUp),
		"levee_breaker_open:" + flag(status.BreakerOpen),
		"levee_feed_leader:" + flag(status.FeedLeader),
		fmt.Sprint("levee_running_queries:", status.RunningQueries),
		fmt.Sprint("levee_near_cache_bytes:", status.NearBytes),
		fmt.Sprint("levee_near_cache_entries:", status.NearEntries),
		fmt.Sprint("levee_keyspaces:", len(status.Keyspaces)),
	}
}

func flag(set bool) string {
	if set {
		return "1"
	}
	return "0"
}
