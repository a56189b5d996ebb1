package xa

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/marks"
	"shardgate/internal/wire"
)

// A loss is accepted by a row on the shard that lacks the commit, so a restore of that shard takes it back. Once all the commits
// of a gap have one, the shard's head is levelled, and the gap is gone. Those that are not listed one by one are levelled at once.

// Accept accepts the loss in one torn transaction, and describes it. For one that is not torn, it does nothing.
func (c *Coordinator) Accept(ctx context.Context, id string) ([]Report, error) {
	isKnown := gtridForm.MatchString(id) && c.shardAt(id) != nil || c.shardAt(strings.TrimPrefix(id, bulkPrefix)) != nil && bulkForm.MatchString(id)
	if !isKnown && c.losses.Load().unaccepted()[id] == nil {
		return nil, unknownID(id)
	}
	return c.accept(ctx, func(other string) bool { return other == id })
}

// AcceptAll accepts every loss that there is.
func (c *Coordinator) AcceptAll(ctx context.Context) ([]Report, error) {
	return c.accept(ctx, func(string) bool { return true })
}

func (c *Coordinator) accept(ctx context.Context, isWanted func(id string) bool) ([]Report, error) {
	wanted := only(c.TornTransactions(ctx), func(r Report) bool { return isWanted(r.ID) })
	chosen, concerned := map[string]bool{}, tears{}
	for _, r := range wanted {
		chosen[r.ID] = true
	}
	for id, l := range c.losses.Load().unaccepted() {
		for i := 0; chosen[id] && i < len(l.tears); i++ {
			concerned[l.tears[i].pair] = l.tears[i]
		}
	}
	var faults []error
	for _, t := range concerned.inOrder() {
		if err := t.accept(ctx, chosen); err != nil {
			faults = append(faults, fmt.Errorf("shard %s: %w", t.behind.Name, err))
		}
	}
	c.Audit(ctx)
	open := c.losses.Load().unaccepted()
	for _, r := range only(wanted, func(r Report) bool { return open[r.ID] == nil }) {
		c.log.Warn("a loss was accepted by hand", "transaction", r.ID, "loss", r.Note, "tables", strings.Join(r.Tables, ", "))
	}
	for id, l := range open {
		if chosen[id] {
			faults = append(faults, fmt.Errorf("shards %s and %s must both have a writable primary", l.tears[0].ahead.Name, l.tears[0].behind.Name))
			return nil, wire.Errorf(mysql.ER_XAER_RMERR, "Transaction '%s' is still torn; run the statement again: %v", id, errors.Join(faults...))
		}
	}
	return wanted, nil
}

// accept records that some of the tear's commits are accepted, by their ids, and levels the gaps that then have no others.
func (t *tear) accept(ctx context.Context, chosen map[string]bool) error {
	var rows, decisions []string
	finished := map[string]bool{} // by lane
	for lane, gap := range t.gaps {
		open := t.unaccepted(gap)
		picked := only(open, func(c marks.Commit) bool { return chosen[c.GTRID] })
		for _, c := range picked {
			rows = append(rows, fmt.Sprintf("(%s, %s, %[3]d, %[3]d, '', %s, NULL)", marks.AcceptedKind, quote(lane), c.Number, quote(c.GTRID)))
			if strings.HasPrefix(c.GTRID, labelOf(t.pair.behind)+":") { // or its decider would call it rolled back
				decisions = append(decisions, commitRow(c.GTRID, slices.Collect(maps.Keys(c.Writes))))
			}
		}
		if gap.commits == nil && chosen[t.bulkID()] || gap.commits != nil && len(picked) == len(open) {
			finished[lane] = true
		}
	}
	if rows == nil && len(finished) == 0 {
		return nil
	}
	return inLedger(ctx, t.behind, func(ctx context.Context, l ledger) error {
		for batch := range slices.Chunk(rows, ledgerBatch) {
			if err := execAll(ctx, l.Conn, "INSERT IGNORE INTO "+l.Table(marks.Table)+" VALUES "+strings.Join(batch, ", ")); err != nil {
				return err
			}
		}
		for batch := range slices.Chunk(decisions, ledgerBatch) {
			if err := l.recordCommits(ctx, batch); err != nil {
				return err
			}
		}
		if t.bulk != nil && chosen[t.bulkID()] {
			if err := l.forgetUpTo(ctx, t.lastUnlisted()); err != nil {
				return err
			}
		}
		return t.level(ctx, l, finished)
	})
}

// level closes the gaps of some lanes, as far as another proxy has not, and as they have not grown.
func (t *tear) level(ctx context.Context, l ledger, lanes map[string]bool) error {
	now, err := l.heads(ctx)
	if err != nil {
		return err
	}
	for _, gap := range only(t.heads.GapsTo(now), func(gap marks.Gap) bool { return lanes[gap.Lane] && t.explains(gap) }) {
		for lane, head := range t.heads.Level(now, gap) {
			if err := l.setHead(ctx, now, lane, head); err != nil {
				return err
			}
		}
	}
	return nil
}
