package proxy

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"levee/backend/upstream"
	"levee/internal/keys"
	"levee/proxy/command"
	"levee/proxy/resp"
)

// classifyForeign places a command that only Redis knows, by Redis's own command table.
func (s *session) classifyForeign(r *request, mayBlock bool) (refusal string) {
	pool := s.server.upstream
	catalog := pool.Catalog()
	if catalog == nil || catalog.Find(r.args[0]) == nil && !pool.CatalogIsFresh() {
		if s.user == nil {
			return errNoAuth
		}
		if r.class = classUnknown; !mayBlock {
			return ""
		}
		var err error
		if catalog, err = pool.LoadCatalog(); err != nil {
			return refusalFor(err)
		}
	}
	c := catalog.Find(r.args[0])
	if c == nil {
		return unknownCommand(r.args)
	}
	if c.Subcommands != nil && len(r.args) > 1 {
		if c = upstream.Lookup(c.Subcommands, r.args[1]); c == nil {
			return unknownSubcommand(r.args)
		}
	}
	var traits traits
	if c.NoMulti {
		traits = notInMulti
	}
	if refusal = s.admits(c.Name, c.Arity, len(r.args), traits); refusal != "" {
		return refusal
	}
	if refusal = unsafeToShare(c); refusal != "" {
		return refusal
	}
	if s.keys = c.Keys(s.keys[:0], r.args); c.Opaque {
		if r.class = classUnknown; !mayBlock {
			return ""
		}
		var err error
		if s.keys, err = pool.Keys(r.args); err != nil {
			return refusalFor(err)
		}
	}
	return s.placeForeign(r, c)
}

// placeForeign finishes classifyForeign once the keys are known.
func (s *session) placeForeign(r *request, c *upstream.Command) (refusal string) {
	r.readOnly = c.ReadOnly
	if c.Name == "publish" || c.Name == "spublish" {
		return s.placePublish(r, c.Name)
	}
	if !s.mayRun(c) {
		return forbidden(c.Name)
	}
	if _, refusal = s.route(s.keys); refusal != "" {
		return refusal
	}
	for _, space := range s.spaces {
		if space == nil {
			continue
		}
		if isScript(c.Name) {
			return "ERR a script runs inside Redis and cannot use a key of keyspace " + strconv.Quote(space.Config().Pattern) +
				", which Postgres backs; give the script's keys a keyspace with `passthrough: true`"
		}
		return command.Unsupported([]byte(strings.ReplaceAll(c.Name, "|", " ")), space)
	}
	if c.Name == "sort" || c.Name == "sort_ro" {
		if refusal = s.checkSortPatterns(r.args); refusal != "" {
			return refusal
		}
	}
	s.aim(r, c.Name)
	if c.Blocking && (!strings.HasPrefix(c.Name, "xread") || slices.ContainsFunc(r.args, isBlock)) {
		r.class = classBlocking
	} else if s.server.topology.Clustered() && concernsEveryNode(c.Name) && !s.queuing() {
		r.class = classEveryNode
	}
	return ""
}

func isBlock(arg []byte) bool { return is(arg, "BLOCK") }

func isScript(name string) bool {
	return strings.HasPrefix(name, "eval") || strings.HasPrefix(name, "fcall")
}

// mayRun keeps a restricted user to commands that say which keys they reach.
func (s *session) mayRun(c *upstream.Command) bool {
	switch {
	case s.user.Unrestricted(), c.Name == "command", strings.HasPrefix(c.Name, "command|"):
		return true
	case isScript(c.Name):
		return false
	case strings.HasPrefix(c.Name, "pubsub|"):
		return s.user.AllKeys
	}
	return (s.user.Writes || c.ReadOnly) && (s.user.AllKeys || len(s.keys) > 0)
}

// unsafeToShare refuses commands that reconfigure or stop Redis, or that act on a connection, which clients share.
func unsafeToShare(c *upstream.Command) (refusal string) {
	family, _, _ := strings.Cut(c.Name, "|")
	switch family {
	case "cluster", "clusterscan", "trimslots", "asking", "readonly", "readwrite":
		return "ERR This instance has cluster support disabled"
	case "acl", "client", "swapdb", "migrate", "restore-asking", "waitaof", "sflush":
	default:
		if !c.Admin && c.Name != "script|debug" {
			return ""
		}
	}
	return notThroughLevee(c.Name)
}

func notThroughLevee(name string) string {
	return "ERR " + strings.ToUpper(strings.ReplaceAll(name, "|", " ")) +
		" is not available through Levee: it acts on the Redis server, or on a connection that clients share"
}

// checkSortPatterns refuses a BY or GET through which SORT could read a key that the client may not name.
func (s *session) checkSortPatterns(args [][]byte) (refusal string) {
	for i := 2; i+1 < len(args); i++ {
		if !is(args[i], "BY") && !is(args[i], "GET") {
			continue
		}
		before, after, substitutes := bytes.Cut(args[i+1], []byte("*"))
		if !substitutes {
			continue
		}
		if !s.user.AllKeys {
			return "ERR " + strings.ToUpper(string(args[i])) + " option of SORT denied due to insufficient ACL permissions."
		}
		if reserved(before) || bytes.HasPrefix([]byte(keys.Reserved), before) {
			return "ERR a SORT pattern must not be able to name keys that start with '" + keys.Reserved + "', which are reserved for Levee"
		}
		after, _, _ = bytes.Cut(after, []byte("->"))
		if space := s.server.cache.Route(slices.Concat(before, []byte("1"), after)); space != nil {
			return command.Unsupported(args[0], space)
		}
	}
	return ""
}

// aim makes a request a forwarded one, to the node of its first key.
func (s *session) aim(r *request, name string) {
	r.class = classForward
	if len(s.keys) > 0 {
		r.slot = s.server.topology.Slot(s.keys[0])
	}
	if name != "move" && name != "copy" {
		return
	}
	for i := 2; i < len(r.args); i++ {
		if name == "copy" && (i < 4 || !is(r.args[i-1], "DB")) {
			continue
		}
		if db, ok := resp.ParseInt(r.args[i]); ok && s.server.upstream.Database(int(db)) != int(db) {
			r.args, r.raw = slices.Clone(r.args), nil
			r.args[i] = strconv.AppendInt(nil, int64(s.server.upstream.Database(int(db))), 10)
			break
		}
	}
}
