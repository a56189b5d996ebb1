package sequence

import (
	"context"
	"errors"
	"fmt"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/sqltext"
)

// A doubt is a reason to check the counter against the shards.
type doubt uint8

const (
	none    doubt = iota
	unknown       // this proxy has not seen it before, though it can be trusted; rows may have been loaded without the proxy
	unset         // it has yet to be read from the shards
	setBack       // it may lack its last changes
)

var errDown = errors.New("it is down")

func (b *block) doubt(c *counter) doubt {
	d, seen := none, b.run == c.run
	switch {
	case !c.last.Valid:
		d = unset
	case c.isInherited() || c.isOfOtherKind || seen && b.tenure != c.tenure:
		d = setBack
	case !seen || c.last.V < b.end:
		d = unknown
	}
	if seen && b.tenure == c.tenure && d <= b.resolved {
		return none
	}
	return d
}

// resolve replaces b with an empty block that knows the highest id in use.
func (s *Sequence) resolve(ctx context.Context, b *block, c *counter, d doubt) error {
	restarted := d == unset && c.holder == c.run+":"
	mayHaveLost := d == setBack || b.run != "" && b.run != c.run && !restarted
	var wait time.Duration // until the ids that proxies hold have been stored
	switch {
	case d == setBack || d == unset && (mayHaveLost || c.isInherited()):
		wait = hold // the row may not show their leases
	case d == unset:
		wait = max(c.held, c.others)
	}
	if err := s.pause(ctx, wait); err != nil {
		return err
	}
	floor, err := s.highestStored(ctx, d != unknown)
	if err != nil {
		return err
	}
	if mayHaveLost {
		floor = max(floor, b.used, b.floor, c.last.V)
	}
	if d == setBack && c.isInherited() {
		floor += s.margin(floor)
	}
	if c.isOfOtherKind {
		if floor, err = s.convert(ctx, floor); err != nil {
			return err
		}
	}
	*b = block{run: c.run, tenure: c.tenure, floor: floor, resolved: d, resets: b.resets + 1}
	return nil
}

// margin returns how many ids to pass over, for those that were handed out but are on no shard, as their rows were lost with the counter.
func (s *Sequence) margin(floor uint64) uint64 {
	const share = 1024 // of those that are left
	if t := s.stored; t.Rule.Algorithm == "range" && t.Key.AutoIncrement {
		return 0 // a gap would leave part of a range empty
	}
	return min(maxSpare, (s.greatest-min(floor, s.greatest))/share)
}

// highestStored reads the shards' own counters, which cover uncommitted rows, rows that were loaded without
// the proxy, and the table option AUTO_INCREMENT = n. Unless it needs all, it does without a shard that is down.
func (s *Sequence) highestStored(ctx context.Context, needsAll bool) (highest uint64, err error) {
	for _, site := range s.stored.Sites() {
		shard := s.shards[site.Shard]
		var name, definition string
		err = errDown
		if needsAll || shard.SeemsUp() {
			err = shard.Control().QueryRowContext(ctx, "SHOW CREATE TABLE "+shard.Table(s.stored.NameAt(site))).Scan(&name, &definition)
		}
		notMadeYet := s.stored.Moving && backend.LacksTable(err)
		if err != nil && needsAll && !notMadeYet {
			return 0, shard.Unavailable(fmt.Errorf("the ids of %s cannot go on until every shard has told its highest: %w", s.stored.Name(), err))
		}
		if _, next := sqltext.CutCounter(definition); next > 0 {
			highest = max(highest, min(next-1, s.greatest))
		}
	}
	return highest, nil
}
