package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
)

// A shard whose record is behind the latest has either missed a write of it, or gone back in time with its rows, by a
// restore or a failover. Giving it the latest record lets it serve, so that is done only if its rows are where that puts them.

// findOutdated bars the shards that are from before a move, and notes those whose rows must tell.
func (s *refresh) findOutdated(ctx context.Context) {
	behind := slices.DeleteFunc(s.up(), func(shard *backend.Shard) bool {
		r := s.copies[shard.Name]
		return r == nil || r.Epoch >= s.next.Epoch
	})
	ready := make([]bool, len(behind))
	errs := guard.Each(behind, func(i int, shard *backend.Shard) (err error) {
		ready[i], err = s.isReadyForEpoch(ctx, shard)
		return err
	})
	for i, shard := range behind {
		switch r := s.copies[shard.Name]; {
		case errs[i] != nil:
			s.postpone(shard, errs[i])
		case ready[i]:
		case r.placesLike(s.next.layout) || s.next.isSwitched() && r.placesLike(s.next.Move.Other):
			s.doubted = append(s.doubted, shard)
		default:
			s.barOutdated(shard, "is from before a move of rows")
		}
	}
}

// isReadyForEpoch reports whether a shard has taken its part in the change to the latest epoch: the mover has shut or sealed it.
func (s *refresh) isReadyForEpoch(ctx context.Context, shard *backend.Shard) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var epoch, latch int64
	var seal string
	err := shard.Control().QueryRowContext(ctx, "SELECT epoch, gate, IFNULL((SELECT value FROM "+shard.Table(MoveTable)+" WHERE name = ?), '') FROM "+
		shard.Table(backend.RecordTable), sealRow).Scan(&epoch, &latch, &seal)
	hasCaughtUp := epoch >= s.next.Epoch // through another proxy
	isShut := latch > 0 && epoch == s.next.Epoch-1
	isSealed := s.next.isSwitched() && seal == s.next.Move.ID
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
		t := s.database.Tables[name]
		if t == nil || t.Key == nil || t.Unusable != nil || t.Strays.Has(s.next.index(shard.Name)) {
			continue
		}
		hasNewRule := old.Epoch == s.stored.Epoch && !old.Tables[name].keeps(s.stored.Tables[name].location)
		if !isDoubted && !hasNewRule {
			continue
		}
		refusal, err := s.checkRows(ctx, name, t, []*backend.Shard{shard})
		if refusal != nil || err != nil {
			return "has rows of " + t.Name() + " that now belong elsewhere", err
		}
	}
	return "", nil
}

// postpone leaves a shard's record as it is until a later refresh can tell what it holds.
func (s *refresh) postpone(shard *backend.Shard, err error) {
	delete(s.copies, shard.Name)
	s.down[shard.Name] = fmt.Errorf("its record is behind the others, and its rows cannot be checked yet: %w", err)
	s.barred[shard.Name], s.waiting = s.knownBarred[shard.Name], true
}

func (s *refresh) barOutdated(shard *backend.Shard, flaw string) {
	s.bar(shard, fmt.Errorf("%s %s, as after a restore from an old backup: its record has epoch %d, and the cluster's has %d; "+
		"restore it from a newer backup, or restore every shard to one moment and restart the proxies; see docs/placement.md",
		shard, flaw, s.copies[shard.Name].Epoch, s.next.Epoch))
}
