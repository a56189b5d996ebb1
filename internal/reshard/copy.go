package reshard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// A copier keeps the copies equal to their originals, by copying again the rows that the binary logs name.
type copier struct {
	*journal
	logs   *logReader
	rows   *rowWriter
	direct *watcher

	clash   string    // the last collision of rows
	clashed time.Time // when it was first met
}

// startFollowing reads the binary logs from the saved positions. If one of those is of no use, or a shard has lost copies,
// it starts from now, and has all tables verified, which finds what has changed meanwhile and what is missing.
func (cp *copier) startFollowing(ctx context.Context) error {
	loser, err := cp.lostCopies(ctx)
	canResume := loser == nil
	for _, l := range cp.links.distinct() {
		if canResume && err == nil {
			canResume, err = l.canResume(ctx, cp.positionOf(l))
		}
	}
	if !canResume && err == nil {
		err = cp.startAfresh(ctx)
	}
	watches := cp.logs.withLeftovers(cp.logs.watches())
	for _, l := range cp.links.distinct() {
		if err == nil {
			err = cp.logs.follow(ctx, l, watches)
		}
	}
	return err
}

// startAfresh takes positions between commits, so that no branch is prepared before them and committed after.
func (cp *copier) startAfresh(ctx context.Context) error {
	positions := map[*link]position{}
	if err := xa.BetweenCommits(ctx, cp.serving(), func(context.Context) (err error) {
		for _, l := range cp.links.distinct() {
			if positions[l], err = l.end(ctx); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	if err := cp.direct.readBacklog(ctx); err != nil {
		return err
	}
	cp.doubtAll()
	cp.setPositions(positions)
	clear(cp.Copied)
	return cp.save(ctx)
}

// catchUp copies the rows that have changed up to now. It reports whether it could copy all.
func (cp *copier) catchUp(ctx context.Context) (inStep bool, err error) {
	positions, suspects, err := cp.logs.collect(ctx)
	if err == nil && suspects { // by TRUNCATE, say, or in statement format
		cp.doubtAll()
		err = cp.checkDefinitions(ctx)
	}
	if err == nil {
		err = cp.direct.checkCopies(ctx)
	}
	if err == nil {
		err = cp.resolve(ctx)
	}
	for _, name := range cp.Tables {
		if t := cp.tables[name]; err == nil && cp.logs.changed[t.byPrimary] != nil {
			if err = cp.refresh(ctx, t, slices.Sorted(maps.Keys(cp.logs.changed[t.byPrimary]))); err == nil {
				delete(cp.logs.changed, t.byPrimary)
			}
			err = cp.tolerate(err)
		}
	}
	inStep = err == nil && len(cp.logs.changed) == 0
	if inStep {
		cp.setPositions(positions)
	}
	return inStep, err
}

// resolve turns all changes into primary keys, or doubts. The rows that a foreign key
// has changed are found by their old values among the copies, and by their new ones among the sources.
func (cp *copier) resolve(ctx context.Context) error {
	for _, s := range slices.Collect(maps.Keys(cp.logs.changed)) {
		t := s.table
		if s == t.byPrimary || cp.logs.changed[s] == nil {
			continue
		}
		for _, condition := range conditions(s.columns, slices.Collect(maps.Keys(cp.logs.changed[s]))) {
			for _, p := range slices.Concat(t.sources, t.targets) {
				query := fmt.Sprintf("SELECT %s FROM %s WHERE %s LIMIT %d", exports(t.primary), cp.sqlName(p), condition, maxChanges+1)
				if err := scan(ctx, cp.links[p.shard].reader, query, func(cells []wire.Value) error {
					cp.logs.changed.add(t.byPrimary, tupleOf(t.primary, cells))
					return nil
				}); err != nil {
					return err
				}
			}
		}
		delete(cp.logs.changed, s)
	}
	for s, tuples := range cp.logs.changed {
		if tuples == nil {
			cp.doubt(strings.ToLower(s.table.own.Name()))
			delete(cp.logs.changed, s)
		}
	}
	return nil
}

// refresh makes the targets' copies of some rows what the sources have now. All go first, as one may be in another's way.
func (cp *copier) refresh(ctx context.Context, t *table, rows []tuple) error {
	var all []region
	for _, condition := range conditions(t.primary, rows) {
		all = append(all, region{condition: condition})
	}
	err := cp.removeStale(ctx, t, all...)
	for i := 0; err == nil && i < len(all); i++ {
		_, err = cp.rows.insert(ctx, t, all[i])
	}
	return err
}

// removeStale deletes the copies in some regions, which are to be made again. Like removeKnownCopies, it reads the logs in between.
func (cp *copier) removeStale(ctx context.Context, t *table, regions ...region) error {
	copies := map[*leftover][]stray{}
	targets := keep(cp.leftovers, func(l *leftover) bool { return l.table == t && slices.Contains(t.targets, l.place) })
	for _, l := range targets {
		for _, r := range regions {
			some, err := cp.readStrays(ctx, l, r)
			if err != nil {
				return err
			}
			copies[l] = append(copies[l], some...)
		}
	}
	err := cp.direct.checkUnwritten(ctx, keep(targets, func(l *leftover) bool { return copies[l] != nil }))
	for i := 0; err == nil && i < len(targets); i++ {
		err = cp.rows.deleteUnchanged(ctx, targets[i], copies[targets[i]])
	}
	return err
}

// clashPatience lets the binary log tell of the change that ends a collision, if there has been one.
const clashPatience = 2 * time.Second

// tolerate returns nil for an error after which the same work is to be done again a little later.
func (cp *copier) tolerate(err error) error {
	switch number := backend.ErrorNumber(err); {
	case number == mysql.ER_DUP_ENTRY:
		if cp.clash != err.Error() || slices.ContainsFunc(cp.logs.followers, (*follower).hasStranded) {
			cp.clash, cp.clashed = err.Error(), time.Now()
		}
		if time.Since(cp.clashed) > clashPatience {
			return failf("%w; two rows that are apart now would collide there. Change or delete one, then RESHARD RESUME", err)
		}
	case number == mysql.ER_LOCK_WAIT_TIMEOUT, number == mysql.ER_LOCK_DEADLOCK, number == wire.CodeLockNowait, errors.Is(err, errChanged):
	default:
		return err
	}
	cp.Note, cp.Detail = "trying again: "+public(err), "trying again: "+err.Error()
	return nil
}
