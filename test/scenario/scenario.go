// Package scenario runs text files in which each line is "request => reply".
package scenario

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"levee/proxy/resp"
)

// Run runs each of testdata/*.txt as a subtest, asking a subject that start makes for that file.
// In a reply, "..." stands for any text. A line that starts with # is a comment.
func Run(t *testing.T, start func(t *testing.T) (ask func(request string) string)) {
	files, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			text, err := os.ReadFile(file)
			require.NoError(t, err)
			ask := start(t)
			for n, line := range strings.Split(string(text), "\n") {
				if line == "" || line[0] == '#' {
					continue
				}
				request, want, _ := strings.Cut(line, " => ")
				pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(want), `\.\.\.`, ".*") + "$"
				assert.Regexp(t, pattern, ask(request), "%s:%d: %s", file, n+1, request)
			}
		})
	}
}

// Words splits a request as Redis splits an inline command.
func Words(t *testing.T, request string) [][]byte {
	words, _, err := new(resp.Parser).Next([]byte(request+"\n"), nil, resp.Default)
	require.NoError(t, err)
	return words
}
