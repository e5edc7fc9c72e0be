package resp

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"levee/backend"
)

func TestWriterSpeaksBothProtocols(t *testing.T) {
	for protocol, want := range map[int]string{
		2: "$-1\r\n*-1\r\n*4\r\n*3\r\n$2\r\nhi\r\n",
		3: "_\r\n_\r\n%2\r\n>3\r\n=6\r\ntxt:hi\r\n",
	} {
		w := Writer{Protocol: protocol}
		w.Null()
		w.NullArray()
		w.Map(2)
		w.Push(3)
		w.Verbatim("hi")
		w.Array(5)
		w.OK()
		w.Int(-12)
		w.Bulk(nil)
		w.BulkString("\r\n")
		w.Raw([]byte(":1\r\n"))
		require.Equal(t, want+"*5\r\n+OK\r\n:-12\r\n$0\r\n\r\n$2\r\n\r\n\r\n:1\r\n", string(w.Buf))
	}
}

func TestTextCannotBreakFraming(t *testing.T) {
	var w Writer
	w.Error("ERR a\r\n+OK\xff")
	w.Simple("a\nb\r")
	w.Failure(errors.New("c\r\nd"))
	require.Equal(t, "-ERR a  +OK\xff\r\n+a b \r\n-ERR c  d\r\n", string(w.Buf))
}

func TestFailureNamesTheNextMove(t *testing.T) {
	for class, code := range map[backend.Class]string{
		backend.Refused: "ERR", backend.Outdated: "ERR", backend.Uncertain: "UNCERTAIN",
		backend.Conflict: "TRYAGAIN", backend.Busy: "TRYAGAIN", backend.Down: "TRYAGAIN",
	} {
		var w Writer
		w.Failure(backend.Errorf(class, "cause"))
		require.Equal(t, "-"+code+" cause\r\n", string(w.Buf))
	}
}
