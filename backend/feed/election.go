package feed

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"levee/backend"
	"levee/internal/keys"
)

const (
	// lease is how long a leader, or a standby, counts as alive after its last poll.
	lease = 3 * followerPoll
	// registrationLife outlasts a proxy's restart, so that its shapes are followed meanwhile.
	registrationLife = 10 * time.Second
	redisTimeout     = time.Second
)

// scriptHeader names the keys and arguments that all scripts share. They must also run at maxmemory.
const scriptHeader = `#!lua flags=allow-oom
local leader, proxies, subject = KEYS[1], KEYS[2], KEYS[3]
local me, lease = ARGV[1], tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
`

// pollScript renews a registration and the lease. It returns the leader and, if wanted, all registrations.
var pollScript = goredis.NewScript(scriptHeader + `
local member, shapes, life, claim, incumbent = ARGV[3], ARGV[4], tonumber(ARGV[5]), ARGV[6], ARGV[7] == '1'
if redis.call('PEXPIRE', subject, life) == 0 then redis.call('SET', subject, shapes, 'PX', life) end
local known = redis.call('ZADD', proxies, now, member) == 0
redis.call('ZREMRANGEBYSCORE', proxies, '-inf', now - life)
redis.call('PEXPIRE', proxies, life)
local holder = redis.call('GET', leader)
if holder == me or not holder and (claim == 'always' or claim == 'if known' and known) then
	holder = me
	redis.call('SET', leader, me, 'PX', lease)
end
local reply = {}
if holder == me or incumbent then reply = redis.call('ZRANGE', proxies, 0, -1) end
table.insert(reply, 1, holder or '')
return reply`)

// withdrawScript gives up the lease, and ages the registration so that it no longer counts as a standby.
var withdrawScript = goredis.NewScript(scriptHeader + `
if redis.call('GET', leader) == me then redis.call('DEL', leader) end
return redis.call('ZADD', proxies, 'XX', now - lease - 1, ARGV[3])`)

// election is this proxy's view of the feed's keys in Redis.
type election struct {
	redis  goredis.UniversalClient
	prefix string // holds a hash tag, so that one script may touch all keys
	id     string

	// These belong to Feed.Run.
	member string // "<id> <digest>" as last registered; empty when withdrawn
	failed bool   // the last poll failed
	roster roster
}

func newElection(redis goredis.UniversalClient, namespace string) *election {
	return &election{redis: redis, prefix: keys.Reserved + namespace + "#feed{feed}:", id: rand.Text()}
}

func (e *election) run(ctx context.Context, script *goredis.Script, subject string, args ...string) *goredis.Cmd {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	keys := []string{e.prefix + "leader", e.prefix + "proxies", e.prefix + subject}
	return script.Run(ctx, e.redis, keys, append([]string{e.id, milliseconds(lease)}, args...))
}

func milliseconds(d time.Duration) string { return fmt.Sprint(d.Milliseconds()) }

// poll registers own, and takes or keeps the lead if it is free. incumbent says that a session is running.
func (e *election) poll(ctx context.Context, own *registration, eligible, incumbent bool) (*mandate, error) {
	member := e.id + " " + own.digest
	// After Redis was away or lost its data, a standby sits one poll out: the incumbent is likely still there.
	claim, wanted := "if known", "0"
	switch {
	case incumbent:
		claim, wanted = "always", "1"
	case !eligible || e.failed:
		claim = "never"
	case member != e.member:
		claim = "always"
	}
	e.member = member
	reply, err := e.run(ctx, pollScript, "shapes:"+own.digest,
		member, string(own.encoded), milliseconds(registrationLife), claim, wanted).StringSlice()
	if e.failed = err != nil; e.failed {
		return nil, fmt.Errorf("renew the registration: %w", err)
	}
	leading := reply[0] == e.id
	if !leading && !incumbent {
		e.roster = roster{}
		return &mandate{}, nil
	}
	e.roster.note(own.digest, own.shapes)
	for _, member := range reply[1:] {
		_, digest, _ := strings.Cut(member, " ")
		shapes, err := e.shapesOf(ctx, digest)
		if err != nil {
			return nil, err
		}
		if shapes != nil {
			e.roster.note(digest, shapes)
		}
	}
	return e.roster.close(leading), nil
}

// shapesOf returns a registration's shapes, or nil if Redis has no usable copy of them.
func (e *election) shapesOf(ctx context.Context, digest string) ([]*backend.Shape, error) {
	if entry, ok := e.roster.entries[digest]; ok {
		return entry.shapes, nil
	}
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	encoded, err := e.redis.Get(ctx, e.prefix+"shapes:"+digest).Bytes()
	if err != nil && !errors.Is(err, goredis.Nil) {
		return nil, fmt.Errorf("read a registration: %w", err)
	}
	var shapes []*backend.Shape
	if json.Unmarshal(encoded, &shapes) != nil || slices.Contains(shapes, nil) {
		shapes = nil
	}
	return shapes, nil
}

func (e *election) withdraw(ctx context.Context) error {
	if e.member == "" {
		return nil
	}
	member := e.member
	e.member, e.roster = "", roster{}
	if err := e.run(ctx, withdrawScript, "leader", member).Err(); err != nil {
		return fmt.Errorf("give up the lease: %w", err)
	}
	return nil
}
