package catalog

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
)

// A shard whose record is behind the latest has either missed a write of it, or gone back in time with its rows, by a
// restore or a failover. Giving it the latest record lets it serve, so that is done only if its rows are where that puts them.

// findOutdated bars the shards that are from before a move, and notes those whose rows must tell.
func (cs *census) findOutdated(ctx context.Context) {
	behind := slices.DeleteFunc(cs.up(), func(shard *backend.Shard) bool {
		r := cs.copies[shard.Name]
		return r == nil || r.Epoch >= cs.next.Epoch
	})
	ready := make([]bool, len(behind))
	errs := guard.Each(behind, func(i int, shard *backend.Shard) (err error) {
		ready[i], err = cs.isReadyForEpoch(ctx, shard)
		return err
	})
	for i, shard := range behind {
		switch r := cs.copies[shard.Name]; {
		case errs[i] != nil:
			cs.postpone(shard, errs[i])
		case ready[i]:
		case cs.next.Indexed && !reflect.DeepEqual(r.Entries, cs.next.Entries) && !cs.next.isSwitched():
			cs.barOutdated(shard, "is from before a move of index entries")
		case r.placesLike(cs.next.layout) || cs.next.isSwitched() && r.placesLike(cs.next.Move.Other):
			cs.doubted = append(cs.doubted, shard)
		default:
			cs.barOutdated(shard, "is from before a move of rows")
		}
	}
}

// isReadyForEpoch reports whether a shard has taken its part in the change to the latest epoch: the mover has shut or sealed it.
func (cs *census) isReadyForEpoch(ctx context.Context, shard *backend.Shard) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var epoch, latch int64
	var seal string
	err := shard.Control().QueryRowContext(ctx, "SELECT "+presentEpoch+", gate, IFNULL((SELECT value FROM "+shard.Table(MoveTable)+" WHERE name = ?), '') FROM "+
		shard.Table(backend.RecordTable), sealRow).Scan(&epoch, &latch, &seal)
	hasCaughtUp := epoch >= cs.next.Epoch // through another proxy
	isShut := latch > 0 && epoch == cs.next.Epoch-1
	isSealed := cs.next.isSwitched() && seal == cs.next.Move.ID
	return hasCaughtUp || isShut || isSealed, err
}

// placesLike reports whether rows that were placed by l are where later puts them.
func (l layout) placesLike(later layout) bool {
	for _, name := range slices.Concat(slices.Collect(maps.Keys(l.Tables)), slices.Collect(maps.Keys(later.Tables))) {
		if !l.Tables[name].keeps(later.Tables[name].location) {
			return false
		}
	}
	return true
}

// checkBehind bars the shards that are behind, and whose rows do not fit the latest record.
func (s *refresh) checkBehind(ctx context.Context) error {
	for _, shard := range s.up() {
		if r := s.copies[shard.Name]; r == nil || !s.stored.isAfter(r) {
			continue
		}
		flaw, err := s.findStrays(ctx, shard)
		if flaw == "" && err == nil && s.next.isSwitched() && slices.Contains(s.doubted, shard) {
			flaw, err = s.findLostGains(ctx, shard)
		}
		switch {
		case err != nil:
			s.postpone(shard, err)
		case flaw == "":
		case s.isStillAsRead(ctx, shard):
			s.barOutdated(shard, flaw)
		default: // another proxy has let it serve meanwhile
			return ErrOvertaken
		}
	}
	return s.needsSomeShard()
}

// findStrays looks at the tables in which a shard's older record may have left rows that the latest puts elsewhere.
func (s *refresh) findStrays(ctx context.Context, shard *backend.Shard) (flaw string, err error) {
	old, isDoubted := s.copies[shard.Name], slices.Contains(s.doubted, shard)
	for _, name := range slices.Sorted(maps.Keys(s.stored.Tables)) {
		t := s.tables.database.Tables[name]
		if t == nil || t.Key == nil || t.Unusable != nil || t.Strays.Has(s.next.index(shard.Name)) {
			continue
		}
		hasNewRule := old.Epoch == s.stored.Epoch && !old.Tables[name].keeps(s.stored.Tables[name].location)
		if !isDoubted && !hasNewRule {
			continue
		}
		refusal, err := s.rows.checkRows(ctx, name, t, []*backend.Shard{shard})
		if refusal != nil || err != nil {
			return "has rows of " + t.Name() + " that now belong elsewhere", err
		}
	}
	return "", nil
}

// postpone leaves a shard's record as it is until a later refresh can tell what it holds.
func (cs *census) postpone(shard *backend.Shard, err error) {
	delete(cs.copies, shard.Name)
	cs.down[shard.Name] = fmt.Errorf("its record is behind the others, and its rows cannot be checked yet: %w", err)
	cs.barred[shard.Name], cs.waiting = cs.knownBarred[shard.Name], true
}

func (cs *census) barOutdated(shard *backend.Shard, flaw string) {
	own, latest := cs.copies[shard.Name].Epoch, cs.next.Epoch
	ahead := int64(format - cs.copies[shard.Name].Format)
	own, latest = own-ahead, latest-ahead // as it stores them, since an operator may put the second there
	cs.bar(shard, fmt.Errorf("%s %s, as after a restore from an old backup: its record has epoch %d, and the cluster's has %d; "+
		"restore it from a newer backup, or restore every shard to one moment and restart the proxies; see docs/placement.md",
		shard, flaw, own, latest))
}
