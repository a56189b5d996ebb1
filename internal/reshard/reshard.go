// Package reshard moves rows to a new placement while clients use them.
//
// The record says which move is under way and whether it has switched; a table on the home shard has the
// state that the operator desires and the progress. Any proxy can be the mover, and one is at a time; see links.go.
//
// Every write to a new place has one form: delete the copies of some rows, then copy them from where they live now.
// So it can be repeated, and the binary log need only say which rows have changed. Until the switch the copies
// are strays, which no statement sees. After it, the old rows are. Only strays are ever deleted,
// and only those that are known to be copies; see direct.go.
//
// The mover is a state machine over the record's stage and the desired state; see [mover.resume]. Its parts are these:
//
//   - Copy: the [walker] goes through each table in chunks, which the [rowWriter] copies and the [verifier] compares.
//   - Follow: the [logReader] names the rows that have changed, and the [copier] copies them again.
//   - Guard: the [watcher] finds strays that were written directly, by the logs or by the [receipts].
//   - Cut over: the [drainer] stops all statements, and the [cutover] starts the new epoch.
//   - Clean up: the [cleaner] deletes the strays, and drops the tables that no placement needs.
package reshard

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/guard"
	"shardgate/readsplit"
)

const (
	idleInterval = 100 * time.Millisecond
	retryPause   = 300 * time.Millisecond
)

// Resharder is one proxy's part in moves.
type Resharder struct {
	Catalog  *catalog.Catalog
	Splitter *readsplit.Splitter
	MaxLag   func() time.Duration // of a replica, beyond which copying waits
	Log      *slog.Logger
}

// Run carries on each move that no other proxy does, until ctx ends.
func (r *Resharder) Run(ctx context.Context) {
	crew := guard.NewCrew(ctx)
	defer crew.Stop()
	var attended sync.Map // by database
	for ; ctx.Err() == nil; sleep(ctx, idleInterval) {
		for _, d := range r.Catalog.Current().Databases {
			if r.moveOf(d.Name) == nil {
				continue
			}
			if _, busy := attended.LoadOrStore(d.Name, true); !busy {
				crew.Go(func(ctx context.Context) {
					r.attend(ctx, d.Name)
					attended.Delete(d.Name)
				})
			}
		}
	}
}

// moveOf returns a database's move, if it has one for which this proxy knows all the shards.
func (r *Resharder) moveOf(database string) *catalog.Move {
	snapshot := r.Catalog.Current()
	if m := snapshot.Cluster(snapshot.Database(database)).Move; m != nil && !slices.Contains(m.Shards, nil) {
		return m
	}
	return nil
}

// attend is the mover for as long as it can be.
func (r *Resharder) attend(ctx context.Context, database string) {
	move := r.moveOf(database)
	if move == nil {
		return
	}
	ctx, resign, err := lead(ctx, move.Home())
	if err != nil {
		sleep(ctx, idleInterval)
		return
	}
	defer resign()
	for logged := ""; move != nil && ctx.Err() == nil; move = r.moveOf(database) {
		err := newMover(r, move).run(ctx)
		if err == nil || errors.Is(err, catalog.ErrOvertaken) {
			r.Catalog.Recheck(ctx)
		} else if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			r.Log.Warn("a move has met trouble", "database", database, "reason", public(err))
		}
		if err != nil {
			sleep(ctx, retryPause)
		}
	}
}

// OpenFleet returns the fleet of a configuration and of the shards that are leaving it, with its primaries found.
func OpenFleet(ctx context.Context, config *conf.Config, log *slog.Logger) (*backend.Fleet, *readsplit.Splitter, error) {
	fleet, err := backend.NewFleet(config)
	if err != nil {
		return nil, nil, err
	}
	if completed := catalog.WithLeaving(ctx, config, fleet); completed != nil {
		if err := fleet.Update(completed); err != nil {
			fleet.Close()
			return nil, nil, err
		}
	}
	return fleet, readsplit.Open(config.ReplicaReads, fleet, log), nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
