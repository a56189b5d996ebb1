package proxy

import (
	"cmp"
	"context"
	"errors"
	"time"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/reshard"
)

const followInterval = 500 * time.Millisecond

// propose reads the file again, and checks the moves that would bring the cluster to it.
// It returns their flows or, if start is set, starts them and takes the file up.
func (s *Server) propose(ctx context.Context, start bool) (flows []reshard.Flow, err error) {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	next, err := conf.Load(s.config.Load().Path)
	if err != nil {
		return nil, err
	}
	err = s.try(next, s.fleet.Including(next, func(*backend.Shard) bool { return true }), func(trial *backend.Fleet) error {
		moves, err := s.catalog.Propose(ctx, next, trial)
		if err == nil && moves == nil && start {
			return errors.New("the file moves no table and has the same shards; RELOAD CONFIG takes it up")
		}
		for i := 0; err == nil && i < len(moves); i++ {
			var some []reshard.Flow
			snapshot := s.catalog.Current()
			some, err = reshard.Plan(ctx, moves[i], snapshot.Cluster(snapshot.Database(moves[i].From.Name)), !start)
			flows = append(flows, some...)
		}
		for i := 0; err == nil && start && i < len(moves); i++ {
			err = reshard.Start(context.WithoutCancel(ctx), moves[i])
		}
		return err
	})
	if err == nil && start {
		s.log.Info("a move has been started")
		err = s.adopt(ctx, next)
		s.catalog.Recheck(ctx)
	}
	return flows, err
}

// followRecord reloads the file once that names a shard which another proxy has added, and forgets the shards that have left.
func (s *Server) followRecord(ctx context.Context) {
	for ticks := time.Tick(followInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if s.catalog.Lacks(s.configOnDisk) {
			_ = s.Reload(ctx) // it has been logged
		}
		if s.reloading.TryLock() {
			if config := s.config.Load(); s.fleet.IsStale(config) {
				_ = s.adoptBackends(ctx, config) // it has been taken up before
			}
			s.reloading.Unlock()
		}
	}
}

func (s *Server) configOnDisk() *conf.Config {
	config, _ := conf.Load(s.config.Load().Path) // a reload would say what is wrong
	return cmp.Or(config, &conf.Config{})
}
