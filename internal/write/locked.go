package write

import (
	"cmp"
	"context"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// Under LOCK TABLES ... WRITE nobody else gives an id, so one look before the write is enough, and that needs no transaction.
// A dump with a statement for each row does without most of those looks too: it reads the ids ahead of its own.

const (
	streakBeforeReading = 4 // so that ids in no order are not read ahead for nothing
	idsReadAhead        = 1000
)

func (in *insertion) holdsTable() bool { return in.Held.Locked[in.Plan.Database.NameOf(in.Table)] }

// underLock runs an INSERT that gives ids. before is the streak that precedes it.
func (in *insertion) underLock(before job.Streak) error {
	p := in.probe(in.Batch.Claims)
	if p.isAtOdds() {
		return in.Shards.Together(in.amongRivals)
	}
	if err := p.awaitPending(); err != nil {
		return err
	}
	streak, err := p.extend(before)
	if err != nil {
		return err
	}
	if !isFree(streak, p.claims) {
		found, err := p.run()
		if err != nil {
			return err
		}
		if len(found) > 0 {
			return in.Shards.Together(in.amongRivals)
		}
	}
	confirm := func(conns []*backend.Conn) error {
		if in.ConfirmHeld() == nil {
			return nil
		}
		streak = job.Streak{}
		return in.checkUnlocked(conns, p)
	}
	if err := in.toShards(duty{maintain: confirm, mayUndo: in.OutlivesDuplicates()}); err != nil {
		return err
	}
	if !in.Upsert { // which may assign any id
		in.Held.Streak = streak
	}
	return nil
}

// checkUnlocked is the look after a write during which the lock may have been lost.
func (in *insertion) checkUnlocked(conns []*backend.Conn, p *probe) error {
	if err := in.confirm(p); err != nil {
		return in.withdraw(conns, p.claims, err)
	}
	return nil
}

// isFree reports whether a streak knows that no row has one of some ids, with which it has been extended.
func isFree(s job.Streak, claims []plan.Claim) bool {
	return s.Length > streakBeforeReading && s.Last <= s.Known && !slices.ContainsFunc(claims, func(claim plan.Claim) bool {
		_, isTaken := slices.BinarySearch(s.Taken, claim.ID)
		return isTaken
	})
}

// extend returns a streak with the probe's ids added, or a new one if they do not continue it.
func (p *probe) extend(s job.Streak) (_ job.Streak, err error) {
	first, last := p.claims[0].ID, p.claims[len(p.claims)-1].ID
	if s.Table != p.table || first <= s.Last || len(p.claims) >= manyIDs {
		s = job.Streak{Table: p.table}
	}
	s.Length, s.Last, s.Extended = s.Length+1, last, true
	if s.Length > streakBeforeReading && last > s.Known {
		s.Taken, err = p.readAhead(first)
		s.Known = ^schema.ID(0)
		if len(s.Taken) == idsReadAhead {
			s.Known = s.Taken[idsReadAhead-1]
		}
	}
	return s, err
}

// readAhead returns the first ids that rows have from one on, over all sites.
func (p *probe) readAhead(from schema.ID) (ids []schema.ID, err error) {
	ctx, cancel := context.WithTimeout(p.job.Tx.Context(), probePatience)
	defer cancel()
	name := sqltext.QuoteName(p.column.Name)
	condition := name + " >= " + string(p.column.AppendID(nil, from))
	groups := p.groups()
	found := make([][]schema.ID, len(groups))
	errs := guard.Each(groups, func(i int, group []schema.Site) error {
		for _, site := range group {
			note := func(id schema.ID) { found[i] = append(found[i], id) }
			if err := p.eachID(ctx, p.pool(site), p.inOrder(site, condition, idsReadAhead), note); err != nil {
				return p.cluster.Shards[site.Shard].Unavailable(err)
			}
		}
		return nil
	})
	if err := cmp.Or(errs...); err != nil {
		return nil, cmp.Or(p.job.Tx.CheckTime(), err)
	}
	ids = slices.Sorted(slices.Values(slices.Concat(found...)))
	return slices.Clone(ids[:min(len(ids), idsReadAhead)]), nil
}
