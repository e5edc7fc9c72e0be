package proxy

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/backend/link"
	"levee/backend/upstream"
	"levee/proxy/resp"
)

// time gives Redis's clock, which all proxies share, and this machine's while Redis is down.
func (s *session) time([][]byte) {
	if reply, err := s.server.upstream.AskAny(upstream.Route{Protocol: 2}, "TIME"); err == nil {
		s.out.Raw(reply)
		return
	}
	now := time.Now()
	s.out.Array(2)
	s.out.BulkString(strconv.FormatInt(now.Unix(), 10))
	s.out.BulkString(strconv.Itoa(now.Nanosecond() / int(time.Microsecond)))
}

func (s *session) role([][]byte) {
	s.out.Array(3)
	s.out.BulkString("master")
	s.out.Int(0)
	s.out.Array(0)
}

// wait has no replicas to count, as INFO says. Rather than block for ever, it refuses to wait for any.
func (s *session) wait(args [][]byte) {
	replicas, ok := resp.ParseInt(args[1])
	timeout, timed := resp.ParseInt(args[2])
	switch {
	case !ok:
		s.out.Error(errInteger)
	case !timed:
		s.out.Error("ERR timeout is not an integer or out of range")
	case timeout < 0:
		s.out.Error("ERR timeout is negative")
	case replicas > 0:
		s.out.Error(notThroughLevee("wait"))
	default:
		s.out.Int(0)
	}
}

// configGet shows Redis's settings, but for its secrets and those that would reveal a Cluster or a replica.
func (s *session) configGet(args [][]byte) {
	reply, err := s.server.upstream.AskAny(upstream.Route{Protocol: 2}, texts(args)...)
	if err != nil {
		writeError(&s.out, err)
		return
	}
	var shown [][]byte
	for range reply.Len() / 2 {
		name, value := reply.Raw(), reply.Raw()
		if !isPrivateSetting(name) {
			shown = append(shown, name, value)
		}
	}
	s.out.Map(len(shown) / 2)
	for _, raw := range shown {
		s.out.Raw(raw)
	}
}

func isPrivateSetting(raw link.Reader) bool {
	name := strings.ToLower(string(raw.Bytes()))
	return slices.ContainsFunc([]string{"pass", "auth", "secret", "token", "masteruser", "primaryuser", "cluster-", "slaveof", "replicaof"},
		func(word string) bool { return strings.Contains(name, word) })
}
