package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"levee/internal/config"
	"levee/policy"
)

// reload applies the settings as they are now, or fails and keeps the old ones.
func (s *Service) reload(ctx context.Context) error {
	next, err := s.Reread()
	if err != nil {
		return err
	}
	if names := s.Config.NeedsRestart(next); len(names) > 0 {
		return fmt.Errorf("a change of %s needs a restart", strings.Join(names, ", "))
	}
	if err := s.keepsQueues(next); err != nil {
		return err
	}
	if err := s.accept(ctx, next); err != nil {
		return err
	}
	if err := s.proxy.Reload(next); err != nil {
		return err
	}
	if err := s.cache.Configure(ctx, next); err != nil {
		return errors.Join(err, s.proxy.Reload(s.Config))
	}
	s.Config = next
	s.start(ctx, next)
	return nil
}

// keepsQueues fails if next would leave nothing to flush the writes that are queued until it takes effect.
func (s *Service) keepsQueues(next *config.Config) error {
	for i, now := range s.cache.Status().Keyspaces {
		old := s.cache.Keyspaces()[i].Config()
		kept := slices.ContainsFunc(next.Keyspaces, func(k config.Keyspace) bool {
			return k.Pattern == old.Pattern && policy.QueueTarget(&k) == policy.QueueTarget(old)
		})
		if !kept && (old.Write == config.WriteBehind || now.Backlog > 0) {
			return fmt.Errorf("keyspace %q queues writes: before it is removed or mapped anew, reload it with write: through and send LEVEE SYNC", old.Pattern)
		}
	}
	return nil
}
