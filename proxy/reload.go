package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/conf"
	"shardgate/internal/admin"
	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/wire"
	"shardgate/readsplit"
	"shardgate/xa"
)

const reloadTimeout = 5 * time.Minute

// Reload reads the configuration's file again, and takes it up without ending a session.
// If the file cannot be used, it changes nothing and says why. Serve must be running.
func (s *Server) Reload(ctx context.Context) error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	next, err := conf.Load(s.config.Load().Path)
	if err == nil {
		var judge func(*backend.Fleet) error
		if !reflect.DeepEqual(next.Databases, s.config.Load().Databases) {
			judge = func(trial *backend.Fleet) error { return s.catalog.Try(ctx, next, trial) }
		}
		err = s.try(next, s.fleet.Including(next, s.catalog.IsLeaving), judge)
	}
	if err == nil {
		err = s.checkLeftOut(ctx, next)
	}
	if err == nil {
		err = s.adopt(ctx, next)
	}
	if err == nil {
		s.enforceLeftOut(ctx)
	}
	s.metrics.noteReload(err)
	if err != nil {
		s.log.Error("the configuration was not reloaded", "reason", err)
	} else {
		s.log.Info("the configuration was reloaded")
	}
	return err
}

// try checks a configuration against the present one and the servers, on connections of its own
// to the shards of reached. Unless judge is nil, it then has that compare it with the records.
func (s *Server) try(next, reached *conf.Config, judge func(trial *backend.Fleet) error) error {
	now := s.config.Load()
	var faults []error
	for key, same := range map[string]bool{
		"listen": next.Listen == now.Listen, "http": next.HTTP == now.HTTP, "log.format": next.Log.Format == now.Log.Format,
		"transactions.snapshots": next.Transactions.Snapshots == now.Transactions.Snapshots,
	} {
		if !same {
			faults = append(faults, fmt.Errorf("a change of %s needs a restart", key))
		}
	}
	for _, d := range now.Databases {
		if !slices.ContainsFunc(next.Databases, func(other conf.Database) bool { return other.Name == d.Name }) {
			faults = append(faults, fmt.Errorf("removing the database %s needs a restart", d.Name))
		}
	}
	trial, err := backend.NewFleet(reached)
	if err != nil {
		return err
	}
	defer trial.Close()
	// Without a shard that the record has, the database is not served at all. So a backend that is down is then no fault, as at a start.
	isNeeded := s.catalog.Lacks(func() *conf.Config { return next })
	for _, fault := range unusable(s.fleet.Untried(trial)) {
		if !isNeeded || backend.IsRefusal(fault) {
			faults = append(faults, fault)
		}
	}
	if err := xa.Admit(context.Background(), trial, next.Transactions.MultiShardWrites); err != nil {
		faults = append(faults, err)
	}
	if faults != nil || judge == nil {
		return errors.Join(faults...)
	}
	readsplit.Open(next.ReplicaReads, trial, slog.New(slog.DiscardHandler)).Close() // which finds the primaries
	return judge(trial)
}

// unusable logs in to the backends side by side, as each that is frozen takes seconds.
func unusable(backends []*backend.Backend) []error {
	dials := make(chan struct{}, 16) // within the connections that a server keeps spare for a proxy
	faults := guard.Each(backends, func(_ int, b *backend.Backend) error {
		dials <- struct{}{}
		defer func() { <-dials }()
		conn, err := b.Dial(false)
		if err != nil {
			return fmt.Errorf("%s cannot be used: %w", b, err)
		}
		conn.Quit()
		return nil
	})
	return slices.DeleteFunc(faults, func(err error) bool { return err == nil })
}

// adopt changes all or nothing, so the end of ctx does not stop it half way.
func (s *Server) adopt(ctx context.Context, next *conf.Config) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reloadTimeout)
	defer cancel()
	if err := s.adoptBackends(ctx, next); err != nil {
		return err
	}
	s.coordinator.Update(next)
	s.memory.Resize(next.Limits.MaxMemoryBytes)
	s.scatters.Resize(next.Limits.MaxScatterStatements)
	s.catalog.Update(ctx, next, s.fleet)
	s.config.Store(next)
	return nil
}

func (s *Server) adoptBackends(ctx context.Context, next *conf.Config) error {
	s.refitting.Lock()
	defer s.refitting.Unlock()
	if s.draining.Load() {
		return errors.New("the proxy is stopping")
	}
	if err := s.fleet.Update(next); err != nil {
		return err
	}
	s.splitter.Update(ctx, next.ReplicaReads)
	return nil
}

func (c *client) reload() error {
	if err := c.Reload(context.Background()); err != nil {
		return wire.Errorf(mysql.ER_WRONG_ARGUMENTS, "The configuration was not reloaded: %v", err)
	}
	return admin.AwaitNewBuilds(&c.job, c.catalog.Current())
}

// follow brings the session to the latest configuration. One whose user has left the file keeps its rights, as on a server.
func (c *client) follow() {
	next := c.Server.config.Load()
	if next == c.config {
		return
	}
	c.config, c.job.Tuning, c.job.Limits, c.job.Patience = next, next.Merge, next.Gather, next.Pool.WaitTimeout
	if c.session.User == nil {
		return
	}
	c.conn.SetLimit(next.Limits.MaxPacketBytes)
	if i := slices.IndexFunc(next.Users, func(u conf.User) bool { return u.Name == c.session.User.Name }); i >= 0 {
		c.session.User = &next.Users[i]
	}
}
