package config

import (
	"errors"
	"strings"

	goredis "github.com/redis/go-redis/v9"
)

// ParseURL reads URL, and gives plain TCP where there is none. Unlike the library's, its errors never quote the password.
func (r *Redis) ParseURL() (*goredis.Options, error) {
	if r.URL == "" {
		return &goredis.Options{Network: "tcp"}, nil
	}
	options, err := goredis.ParseURL(string(r.URL))
	if err == nil {
		return options, nil
	}
	server, _, _ := strings.Cut(string(r.URL), "?")
	if _, err := goredis.ParseURL(server); err == nil {
		return nil, errors.New("redis.url has an unknown or malformed option after its ?")
	}
	return nil, errors.New("redis.url is not a Redis URL")
}
