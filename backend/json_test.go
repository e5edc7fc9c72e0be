package backend

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMemberIsNotMisledByLookalikes(t *testing.T) {
	for object, want := range map[string]string{
		`{"n":1}`:                              `1`,
		`{"a":0,"n":"x"}`:                      `"x"`,
		`{"a":{"b":1,"n":2},"n":3}`:            `3`,
		`{"a":[{"b":1,"n":2}]}`:                ``,
		`{"a":",\"n\":4","n":5}`:               `5`,
		`{"a":["b","n"],"an":6,"nn":7}`:        ``,
		`{"a":"{","n":[1,{"n":2}],"z":null}`:   `[1,{"n":2}]`,
		`{"a":0,"n": 8}`:                       `8`,
		`{"a":0,"x,\"n":9,"b":"\\","n":false}`: `false`,
	} {
		for guess := range len(object) + 1 {
			require.Equal(t, want, string(member([]byte(object), []byte("n"), guess)), "%s from %d", object, guess)
		}
	}
}
