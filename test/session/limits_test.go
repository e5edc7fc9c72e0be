package session_test

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"levee/test/harness"
)

func TestOversizedRequestsAreRefusedAtOnce(t *testing.T) {
	_, proxy := serve(t)
	for _, request := range []string{
		"*1\r\n$9223372036854775807\r\n", "*1\r\n$-2\r\n", "*2\r\n$3\r\nGET\r\n$67108865\r\n", "*1048577\r\n", "*1\r\n+x\r\n",
		strings.Repeat("x", 200<<10),
	} {
		c := proxy.Dial()
		require.NoError(t, c.WriteRaw("GET plain\r\n"+request))
		check(t, "(nil)", c.Receive(), "the command ahead")
		check(t, "(error) ERR Protocol error: ...", c.Receive(), request[:min(len(request), 40)])
		requireClosed(t, c.Conn)
	}
	c := proxy.Dial()
	require.True(t, c.Do("GET", "kv:"+strings.Repeat("k", 2048)).IsError())
	require.NoError(t, c.WriteRaw("POST / HTTP/1.1\r\nSET plain 1\r\n"))
	requireClosed(t, c.Conn)
	proxy.Dial().Expect("(nil)", "GET", "plain")
}

var heldBytes = regexp.MustCompile(`omem=(\d+) tot-mem=(\d+)`)

// held returns the output, and all the bytes, that the proxy holds for a client.
func held(t *testing.T, observer *harness.Client, id string) (output, total int) {
	t.Helper()
	match := heldBytes.FindStringSubmatch(observer.Do("CLIENT", "LIST", "ID", id).Text)
	require.NotNil(t, match)
	output, _ = strconv.Atoi(match[1])
	total, _ = strconv.Atoi(match[2])
	return output, total
}

func TestClientThatDoesNotReadIsHeldBack(t *testing.T) {
	_, proxy := serve(t)
	observer, value := proxy.Dial(), strings.Repeat("v", 256<<10)
	for _, key := range []string{"kv:big", "big"} {
		c := proxy.Dial()
		id := c.Do("CLIENT", "ID").Text
		c.Expect("OK", "SET", key, value)
		const gets = 400
		require.NoError(t, c.WriteRaw(strings.Repeat(harness.Encode("GET", key), gets)+harness.Encode("SET", "end:"+key, "1")))
		harness.Await(t, "output to back up", func() bool { output, _ := held(t, observer, id); return output > 0 })
		for range 50 {
			require.Len(t, observer.Do("GET", key).Text, len(value))
		}
		_, total := held(t, observer, id)
		require.Less(t, total, 8<<20)
		observer.Expect("(nil)", "GET", "end:"+key)
		for range gets {
			require.Len(t, c.Receive().Text, len(value))
		}
		check(t, "OK", c.Receive(), "the last command")
	}
}

func TestLargeRepliesBehindSmallOnesWaitForTheirReader(t *testing.T) {
	_, proxy := serve(t)
	observer, c, value := proxy.Dial(), proxy.Dial(), strings.Repeat("v", 1<<20)
	id := c.Do("CLIENT", "ID").Text
	c.Expect("OK", "SET", "big", value)
	const small, large = 5000, 300
	require.NoError(t, c.WriteRaw(strings.Repeat(harness.Encode("GET", "none"), small)+
		strings.Repeat(harness.Encode("GET", "big"), large)+harness.Encode("INCR", "end")))
	harness.Await(t, "output to back up", func() bool { output, _ := held(t, observer, id); return output > 0 })
	for range small {
		require.Equal(t, "(nil)", c.Receive().String())
	}
	for range large {
		observer.Expect("(nil)", "GET", "none")
		_, total := held(t, observer, id)
		require.Less(t, total, 20<<20)
		require.Equal(t, len(value), len(c.Receive().Text))
	}
	check(t, "1", c.Receive(), "the last command")
}

func TestPipelineWrittenWholeBeforeReading(t *testing.T) {
	certs := harness.Certificates(t)
	env := deploy(t, harness.Options{})
	// Each direction carries far more than the kernel's buffers hold.
	const commands = 6000
	value := strings.Repeat("v", 4<<10)
	packet := strings.Repeat(harness.Encode("SET", "plain", value, "GET"), commands)
	for _, c := range []*harness.Conn{start(t, env).Dial().Conn, dialTLS(t, start(t, env, serverTLS(certs, false)).Addr, certs.Client())} {
		require.NoError(t, c.WriteRaw(harness.Encode("SET", "plain", value)+packet))
		for i := range commands + 1 {
			reply, err := c.ReadReply()
			require.NoError(t, err)
			require.True(t, i == 0 || reply.Text == value)
		}
	}
}

func TestPipelineLongerThanTheInputBoundKeepsMoving(t *testing.T) {
	_, proxy := serve(t)
	c, key, value := proxy.Dial(), strings.Repeat("k", 4<<10), strings.Repeat("v", 1500)
	c.Expect("OK", "SET", key, value)
	// Twice the input that Levee holds, with replies that outgrow the kernel's buffers early on.
	const chunks, commands = 32, 1000
	chunk := strings.Repeat(harness.Encode("GET", key), commands)
	for range chunks {
		require.NoError(t, c.WriteRaw(chunk))
	}
	for range chunks * commands {
		require.Equal(t, len(value), len(c.Receive().Text))
	}
}

func TestStrangerMakesLeveeHoldLittle(t *testing.T) {
	_, proxy := serve(t, `users: [{password: secret}]`)
	observer := proxy.Dial()
	observer.Expect("OK", "AUTH", "secret")

	c := proxy.Dial()
	require.NoError(t, c.WriteRaw("*2\r\n$4\r\nAUTH\r\n$20000\r\n"))
	check(t, "(error) ERR Protocol error: ...", c.Receive(), "a long password")

	flood := proxy.Dial()
	flood.Timeout = 300 * time.Millisecond
	var err error
	for chunk := strings.Repeat("PING\r\n", 10000); err == nil; {
		err = flood.WriteRaw(chunk)
	}
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	_, total := held(t, observer, "3")
	require.Less(t, total, 16<<10)

	eager := proxy.Dial()
	require.NoError(t, eager.WriteRaw(harness.Encode("AUTH", "secret")+harness.Encode("SET", "plain", strings.Repeat("v", 1<<20))))
	require.Equal(t, "OKOK", eager.Receive().Text+eager.Receive().Text)
}

func TestLimitOnClients(t *testing.T) {
	_, proxy := serve(t, `clients: {max: 2}`)
	first, second := proxy.Dial(), proxy.Dial()
	refused := proxy.Dial()
	check(t, "(error) ERR max number of clients reached", refused.Receive(), "a third client")
	requireClosed(t, refused.Conn)
	require.NoError(t, second.Close())
	awaitInfo(t, first, "connected_clients", 1)
	proxy.Dial().Expect("PONG", "PING")
}

func TestIdleClientsAreClosedButWaitingOnesAreNot(t *testing.T) {
	_, proxy := serve(t, `clients: {idle_timeout: 1s}`)
	subscriber, blocked := proxy.Dial(), proxy.Dial()
	subscriber.Expect("[subscribe news 1]", "SUBSCRIBE", "news")
	blocked.Send("BLPOP", "jobs", "0")
	requireClosed(t, proxy.Dial().Conn)
	play(t, proxy.Dial(), "PUBLISH news hello => 1\nRPUSH jobs job => 1")
	check(t, "[message news hello]", subscriber.Receive(), "SUBSCRIBE")
	check(t, "[jobs job]", blocked.Receive(), "BLPOP")
}

func TestClientThatLeavesRepliesInRedisCountsAsIdle(t *testing.T) {
	env, proxy := serve(t, `clients: {idle_timeout: 2s}`)
	c, redis := proxy.Dial(), harness.Dial(t, env.Redis.Addr)
	redis.Expect("OK", "SET", "big", strings.Repeat("v", 1<<20))
	require.NoError(t, c.WriteRaw(strings.Repeat(harness.Encode("GET", "none"), 5000)+strings.Repeat(harness.Encode("GET", "big"), 100)))
	awaitInfo(t, proxy.Dial(), "connected_clients", 1)
	harness.Await(t, "Redis to be rid of the replies", func() bool {
		return !regexp.MustCompile(`omem=\d{7}`).MatchString(redis.Do("CLIENT", "LIST").Text)
	})
}
