package draft

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWithoutPassword(t *testing.T) {
	for address, want := range map[string]string{
		"postgres://u@a:1,b:2/db?sslmode=require":                    "postgres://u@a:1,b:2/db?sslmode=require",
		"postgres://u:p@ss@h/db":                                     "postgres://u@h/db",
		"postgres://h/db?pass%77ord=p&sslmode=require&sslpassword=p": "postgres://h/db?sslmode=require",
		"redis://:p@h:6379/1":                                        "redis://h:6379/1",
		`host=h password = 'a \' b://' user=u sslpassword=x\ y`:      "host=h user=u",
	} {
		assert.Equal(t, want, withoutPassword(address))
	}
}
