package xa

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/marks"
)

// A shard has lost a commit if these hold, in this order:
//
//  1. The heads of a peer have it. So all its branches have their marks, and have been prepared if they ever will be.
//  2. The shard has no branch of it, prepared or open.
//  3. The shard's heads lack it.
//
// Nothing is stored. So each proxy finds a loss by itself, and forgets it once the shard has the commit again.

const (
	auditInterval = 500 * time.Millisecond
	confirmPause  = 100 * time.Millisecond // between the two looks that must agree on a new loss
)

// An auditor compares the heads of the primaries.
type auditor struct {
	mu   sync.Mutex
	last map[*backend.Shard]reading
	logs gapLogs

	lastBehind sync.Map // marks.Peer → the time.Time at which it was last found to lack commits
	blindSpots sync.Map // those that have been logged, and have not cleared since
}

// A reading is the heads of a primary.
type reading struct {
	*marks.Heads
	from   *backend.Backend
	tenure uint64
}

// Audit brings what this proxy knows of lost commits up to date. Run calls it twice a second.
func (c *Coordinator) Audit(ctx context.Context) {
	a := &c.auditor
	a.mu.Lock()
	defer a.mu.Unlock()
	shards := c.fleet.Shards()
	known := tears(maps.Collect(maps.All(c.losses.Load().allTears())))
	maps.DeleteFunc(known, func(p pair, t *tear) bool {
		return !isStill(t.ahead, p.ahead, shards) || !isStill(t.behind, p.behind, shards)
	})
	readings := c.readPrimaries(ctx, shards)
	c.noteChanges(readings, shards)
	for _, r := range readings { // which have been migrated
		_ = c.findUnmarked(ctx, []*backend.Shard{r.from.Shard}) // or the first statement does
	}
	found := c.look(ctx, readings, known)
	if suspects := found.newTo(known); suspects != nil {
		c.confirm(ctx, suspects, found, known)
	}
	for p := range found {
		a.lastBehind.Store(p.behind, time.Now())
	}
	c.losses.Store(newLosses(found))
	if found.areOfEntries() && !known.areOfEntries() {
		c.log.Info("no shard lacks commits any more")
	}
	a.logs.forgetUnused()
}

// isStill reports whether a shard has neither left nor become another.
func isStill(shard *backend.Shard, was marks.Peer, all []*backend.Shard) bool {
	is := marks.PeerOf(shard)
	return slices.Contains(all, shard) && (is == was || is.Cluster == "")
}

// readPrimaries returns the heads of those shards that can be read.
func (c *Coordinator) readPrimaries(ctx context.Context, shards []*backend.Shard) []reading {
	readings := make([]reading, len(shards))
	guard.Each(shards, func(i int, shard *backend.Shard) error {
		if !shard.SeemsUp() {
			return nil
		}
		err := onPrimary(ctx, shard, func(ctx context.Context, p primary) (err error) {
			readings[i] = reading{from: p.Backend, tenure: shard.Tenure()}
			readings[i].Heads, err = p.heads(ctx)
			return err
		})
		c.noteSight(ctx, blindSpot{marks.PeerOf(shard), "read its heads"}, shard, err)
		return err
	})
	return only(readings, func(r reading) bool { return r.Heads != nil })
}

// A blindSpot is something that the auditor cannot do on a shard.
type blindSpot struct {
	on   marks.Peer
	step string
}

// noteSight logs a step's failure once. A shard that is down or read-only is reported elsewhere.
func (c *Coordinator) noteSight(ctx context.Context, spot blindSpot, shard *backend.Shard, err error) {
	if err == nil {
		c.auditor.blindSpots.Delete(spot)
		return
	}
	if ctx.Err() != nil || spot.on.Cluster == "" || errors.Is(err, errReadOnly) || !shard.SeemsUp() || !isAnswer(err) {
		return
	}
	if _, isLogged := c.auditor.blindSpots.LoadOrStore(spot, true); !isLogged {
		c.log.Warn("a shard cannot be checked for lost commits", "shard", shard.String(), "cannot", spot.step, "reason", err)
	}
}

// isAnswer reports whether an error is other than that of a broken connection.
func isAnswer(err error) bool {
	return backend.ErrorNumber(err) != 0 || errors.Is(err, marks.ErrDamaged) || errors.Is(err, sql.ErrNoRows) || errors.Is(err, context.DeadlineExceeded)
}

// heads returns nil with an error.
func (p primary) heads(ctx context.Context) (*marks.Heads, error) {
	return queryHeads(ctx, p, p.Backend)
}

func queryHeads(ctx context.Context, on backend.Querier, b *backend.Backend) (*marks.Heads, error) {
	heads := marks.NewHeads(marks.PeerOf(b.Shard))
	if heads.Of.Cluster == "" {
		return nil, errBarred
	}
	var damage error
	err := backend.EachRow(ctx, on, marks.HeadsQuery(b.Table(marks.Table)), nil, func(row []string) { damage = cmp.Or(damage, heads.Add(row)) })
	if err != nil || damage != nil {
		return nil, cmp.Or(err, damage)
	}
	return heads, nil
}

func (p primary) eachRow(ctx context.Context, query string, use func(row []string) error) error {
	var fault error
	err := backend.EachRow(ctx, p, query, nil, func(row []string) { fault = cmp.Or(fault, use(row)) })
	return cmp.Or(err, fault)
}

// noteChanges tells the lanes of new primaries, and the readers of other proxies' commits.
func (c *Coordinator) noteChanges(readings []reading, shards []*backend.Shard) {
	a := &c.auditor
	maps.DeleteFunc(a.last, func(shard *backend.Shard, _ reading) bool { return !slices.Contains(shards, shard) })
	for _, now := range readings {
		before, wasRead := a.last[now.from.Shard]
		a.last[now.from.Shard] = now
		if !wasRead {
			continue
		}
		if now.tenure != before.tenure {
			c.lanes.Retire()
		}
		for lane, head := range now.Lanes {
			if head.Latest > before.Lanes[lane].Latest && !c.lanes.IsOwn(lane) {
				c.foreignCommits.note()
			}
		}
	}
}

// confirm looks at some tears of found again. It puts back what was known of those that it does not find a second time.
func (c *Coordinator) confirm(ctx context.Context, suspects []*tear, found, known tears) {
	var shards []*backend.Shard
	for _, t := range suspects {
		shards = append(shards, t.ahead, t.behind)
	}
	time.Sleep(confirmPause)
	again := c.look(ctx, c.readPrimaries(ctx, slices.Compact(inLockOrder(shards))), known)
	for _, t := range suspects {
		switch {
		case t.isWithin(again[t.pair]):
			c.lanes.Retire()
			if !t.isOfEntries() {
				c.log.Error("a shard has lost commits that another has; statements on their rows are refused; see SHOW XA TRANSACTIONS",
					"shard", t.behind.String(), "other", t.ahead.String())
			}
		case known[t.pair] != nil:
			found[t.pair] = known[t.pair]
		default:
			delete(found, t.pair)
		}
	}
}

// look returns the tears between the shards of some readings, and those that are known of the pairs which it cannot judge.
func (c *Coordinator) look(ctx context.Context, readings []reading, known tears) tears {
	later := make([]*inspection, len(readings))
	guard.Each(readings, func(i int, behind reading) (err error) {
		later[i] = &inspection{reading: behind}
		if slices.ContainsFunc(readings, func(ahead reading) bool { return ahead.GapsTo(behind.Heads) != nil }) {
			later[i], err = inspect(ctx, behind)
			c.noteSight(ctx, blindSpot{behind.Of, "list its branches"}, behind.from.Shard, err)
		}
		return err
	})
	found, budget := tears(maps.Collect(maps.All(known))), uint64(maxListed)
	for _, behind := range only(later, func(i *inspection) bool { return i != nil }) {
		for _, ahead := range readings {
			p := pair{ahead.Of, behind.Of}
			t, err := c.auditor.logs.tearBetween(ctx, ahead, behind, &budget)
			switch {
			case err != nil:
			case t == nil:
				delete(found, p)
			default:
				if known[p] != nil {
					t.since = known[p].since
				}
				found[p] = t
			}
		}
	}
	return found
}

// An inspection is a later reading of a shard that has seemed to be behind.
type inspection struct {
	reading
	prepared map[string]bool // gtrids
	accepted map[commitName]bool
	open     *marks.Heads // with those that are not committed
}

// gapsFrom returns the commits that the shard lacks of another's, and is not about to make without a prepare.
func (i *inspection) gapsFrom(ahead reading) []marks.Gap {
	return only(ahead.GapsTo(i.Heads), func(gap marks.Gap) bool { return gap.Size() != 1 || i.open.Lanes[gap.Lane].Latest != gap.Latest })
}

// inspect takes steps 2 and 3 on one server. It returns nil with an error.
func inspect(ctx context.Context, earlier reading) (*inspection, error) {
	i := &inspection{reading: earlier, prepared: map[string]bool{}, accepted: map[commitName]bool{}}
	err := onPrimary(ctx, earlier.from.Shard, func(ctx context.Context, p primary) error {
		branches, _, err := listPreparedOn(ctx, p, []*backend.Shard{p.Shard})
		if err != nil {
			return err
		}
		for _, b := range branches {
			i.prepared[b.gtrid] = true
		}
		err = p.eachRow(ctx, p.selectMarks("lane, number", "kind = "+marks.AcceptedKind), func(row []string) error {
			number, err := strconv.ParseInt(row[1], 10, 64)
			i.accepted[commitName{row[0], number}] = true
			return err
		})
		if err == nil {
			i.open, err = queryHeads(ctx, p.Probes, p.Backend)
		}
		if err == nil {
			i.Heads, err = p.heads(ctx)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return i, nil
}
