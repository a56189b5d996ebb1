package xa

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/marks"
)

const sweepInterval = 5 * time.Second

var errBehind = errors.New("it lacks commits, and may be getting them from a binary log")

// A sweep clears away the marks that nobody needs. It goes by what the shards hold, so any number of proxies may do it, however briefly they run.
type sweep struct {
	*marks.Survey
	began time.Time
}

func (c *Coordinator) sweepMarks(ctx context.Context) {
	c.levelSettled(ctx)
	shards, began := c.fleet.Shards(), time.Now()
	readings := c.readPrimaries(ctx, shards)
	heads := make([]*marks.Heads, len(readings))
	for i, r := range readings {
		heads[i] = r.Heads
	}
	s := sweep{marks.NewSurvey(heads, c.hasLeft), began}
	replaying := c.mayBeReplaying(ctx, readings)
	lost := c.losses.Load().allTears()
	faults := guard.Each(readings, func(_ int, r reading) error {
		if replaying[r.from.Shard] {
			return errBehind
		}
		if err := s.keepEvidence(ctx, r, lost); err != nil {
			return err
		}
		return s.trim(ctx, r, c.logRetention())
	})
	unswept := slices.Clone(shards)
	for i, r := range readings {
		c.noteUnswept(r.from.Shard, faults[i])
		unswept = slices.DeleteFunc(unswept, func(shard *backend.Shard) bool { return shard == r.from.Shard && faults[i] == nil })
	}
	if c.OldestUnresolved() > 0 { // its commit may yet show, with a number from before the cut-off
		return
	}
	for i, err := range s.fold(ctx, readings, unswept) {
		c.noteUnswept(readings[i].from.Shard, err)
	}
}

// levelSettled closes the gaps that have only left entries, or whose last two commits two proxies have accepted.
// It leaves alone a shard that still lacks other commits, since a binary log may be about to bring it all of them.
func (c *Coordinator) levelSettled(ctx context.Context) {
	lost := c.losses.Load()
	for _, t := range lost.allTears().inOrder() {
		if !lost.areOpenOn(t.behind) {
			c.noteUnswept(t.behind, t.accept(ctx, nil))
		}
	}
}

func (c *Coordinator) logRetention() time.Duration {
	return min(c.config.Load().Transactions.KeepDecisions, marks.Retention)
}

// mayBeReplaying returns the shards that may lack commits, or did a moment ago. Their old rows must stay, since the binary log
// that has those commits also deletes the rows, and fails if they are gone. That log goes on for a while after its last such commit.
func (c *Coordinator) mayBeReplaying(ctx context.Context, readings []reading) map[*backend.Shard]bool {
	replaying := map[*backend.Shard]bool{}
	for i, doubt := range guard.Each(readings, func(_ int, r reading) error { return r.checkLevel(ctx, readings) }) {
		last, wasBehind := c.auditor.lastBehind.Load(readings[i].Of)
		replaying[readings[i].from.Shard] = doubt != nil || wasBehind && time.Since(last.(time.Time)) < c.logRetention()
	}
	for _, t := range c.losses.Load().allTears() {
		replaying[t.behind] = true
	}
	return replaying
}

// checkLevel returns nil if a shard has committed or prepared all that some others have. It does not wait for the auditor to be sure.
func (r reading) checkLevel(ctx context.Context, others []reading) error {
	if !slices.ContainsFunc(others, func(ahead reading) bool { return ahead.GapsTo(r.Heads) != nil }) {
		return nil
	}
	later, err := inspect(ctx, r)
	if err != nil {
		return err
	}
	for _, ahead := range others {
		gaps := later.gapsFrom(ahead)
		if len(gaps) > len(later.prepared) || slices.ContainsFunc(gaps, func(gap marks.Gap) bool { return gap.Size() != 1 }) {
			return errBehind
		}
	}
	return nil
}

func (c *Coordinator) noteUnswept(shard *backend.Shard, err error) {
	if err != nil {
		c.log.Debug("old marks are kept for now", "shard", shard.String(), "reason", err)
	}
}

// trim deletes the rows of a shard's log that have some age, and whose commits are on all their shards.
func (s sweep) trim(ctx context.Context, r reading, age time.Duration) error {
	cutOff := s.began.Add(-age).UnixMicro()
	var lanes []string
	err := onPrimary(ctx, r.from.Shard, func(ctx context.Context, p primary) error {
		query := p.selectMarks("lane", fmt.Sprintf("kind = %s GROUP BY kind, lane HAVING MIN(number) < %d", marks.LogKind, cutOff))
		return backend.EachRow(ctx, p, query, nil, func(row []string) { lanes = append(lanes, row[0]) })
	})
	for _, lane := range lanes {
		for from := int64(0); err == nil && from < cutOff; {
			err = r.inLedger(ctx, func(ctx context.Context, l ledger) (err error) {
				from, err = s.trimBatch(ctx, l, r.Of, lane, from, cutOff)
				return err
			})
		}
	}
	return err
}

// trimBatch works on the first of a lane's rows between two numbers, and returns the number from which to go on.
func (s sweep) trimBatch(ctx context.Context, l ledger, on marks.Peer, lane string, from, cutOff int64) (next int64, err error) {
	ofLane := fmt.Sprintf("kind = %s AND lane = %s AND number", marks.LogKind, quote(lane))
	query := l.selectMarks(marks.LogColumns, fmt.Sprintf("%s BETWEEN %d AND %d ORDER BY number LIMIT %d", ofLane, from, cutOff-1, ledgerBatch))
	var numbers []string
	count := 0
	err = l.eachRow(ctx, query, func(row []string) error {
		commit, err := marks.ParseCommit(row, on)
		count, next = count+1, commit.Number+1
		if err == nil && s.IsWhole(commit, on) {
			numbers = append(numbers, row[1])
			l.trimmed.Add(commit)
		}
		return err
	})
	if count < ledgerBatch {
		next = cutOff
	}
	if err != nil || numbers == nil {
		return next, err
	}
	if err := l.remove(ctx, ofLane, numbers); err != nil {
		return next, err
	}
	return next, execAll(ctx, l.Conn, "UPDATE "+l.Table(marks.Table)+" SET writes = "+quote(l.trimmed.Text(on))+" WHERE "+isFoldedRow)
}

// fold folds the lanes that are out of use. It spares the databases of the shards that have not been read and trimmed.
func (s sweep) fold(ctx context.Context, readings []reading, unswept []*backend.Shard) []error {
	spared := map[string]bool{}
	for _, r := range readings {
		spared[r.Of.Cluster] = slices.ContainsFunc(unswept, func(shard *backend.Shard) bool { return shard.Database == r.from.Shard.Database })
	}
	cutOff := s.began.Add(-marks.Retention).UnixMicro()
	foldable := s.Foldable(cutOff, spared)
	return guard.Each(readings, func(_ int, r reading) error {
		if foldable[r.Of] == nil {
			return nil
		}
		return r.inLedger(ctx, func(ctx context.Context, l ledger) error { return l.fold(ctx, r.Heads, foldable[r.Of], cutOff) })
	})
}

// fold folds some lanes, if they are still as they were surveyed.
func (l ledger) fold(ctx context.Context, surveyed *marks.Heads, lanes []string, cutOff int64) error {
	now, err := l.heads(ctx)
	if err != nil {
		return err
	}
	hasChanged := func(lane string) bool { return now.Lanes[lane] != surveyed.Lanes[lane] }
	if now.Folded.Latest != surveyed.Folded.Latest || slices.ContainsFunc(lanes, hasChanged) {
		return errOvertaken
	}
	for batch := range slices.Chunk(lanes, ledgerBatch) {
		var names, numbers []string
		for _, lane := range batch {
			names, numbers = append(names, quote(lane)), append(numbers, strconv.FormatInt(now.Lanes[lane].Latest, 10))
		}
		if err := l.remove(ctx, "latest IN ("+strings.Join(numbers, ", ")+") AND kind = "+marks.HeadKind+" AND number = 0 AND lane", names); err != nil {
			return err
		}
	}
	return cmp.Or(l.setHead(ctx, now, marks.FoldedLane, now.Fold(lanes, cutOff)), l.forgetAccepted(ctx, lanes))
}

// forgetAccepted deletes the rows that accept the losses of some lanes.
func (l ledger) forgetAccepted(ctx context.Context, lanes []string) error {
	numbers := map[string][]string{}
	err := backend.EachRow(ctx, l, l.selectMarks("lane, number", "kind = "+marks.AcceptedKind), nil, func(row []string) {
		numbers[row[0]] = append(numbers[row[0]], row[1])
	})
	if err != nil {
		return err
	}
	for _, lane := range lanes {
		for batch := range slices.Chunk(numbers[lane], ledgerBatch) {
			if err := l.remove(ctx, "kind = "+marks.AcceptedKind+" AND lane = "+quote(lane)+" AND number", batch); err != nil {
				return err
			}
		}
	}
	return nil
}
