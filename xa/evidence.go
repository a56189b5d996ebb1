package xa

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"shardgate/internal/marks"
)

// Of the commits that have left its log, a shard knows only when each table was last written. The tables of later commits
// would so come to pass for those of a gap. Before the log is trimmed further, the gap's tables therefore get a row, the evidence.

// evidenceName returns a name that changes with the gap's commits.
func (t *tear) evidenceName(gap marks.Gap) string {
	text := fmt.Sprint(gap.Behind, gap.Lane, gap.Had, gap.Has)
	if gap.Lane == "" {
		text = fmt.Sprint(gap.Behind, t.floor, t.heads.Folded.Latest)
	}
	digest := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", digest[:16])
}

// evidence returns the tables of some gaps, by name.
func (p primary) evidence(ctx context.Context) (map[string]marks.Writes, error) {
	kept := map[string]marks.Writes{}
	err := p.eachRow(ctx, p.selectMarks("lane, writes", "kind = "+marks.EvidenceKind), func(row []string) (err error) {
		kept[row[0]], err = marks.ParseWrites(row[1], marks.PeerOf(p.Shard))
		return err
	})
	return kept, err
}

// addUnlisted finds the tables of the gaps whose commits are not listed. It must follow the reading of the log, from which rows pass into the trimmed.
func (t *tear) addUnlisted(ctx context.Context, ahead primary, behind *marks.Heads) error {
	unlisted := only(slices.Collect(maps.Values(t.gaps)), func(gap lostGap) bool { return gap.commits == nil })
	if len(unlisted) == 0 {
		return nil
	}
	trimmed, err := ahead.trimmed(ctx, "")
	if err != nil {
		return err
	}
	kept, err := ahead.evidence(ctx)
	if err != nil {
		return err
	}
	t.bulk = marks.Writes{}
	for _, gap := range unlisted {
		if gap.evidence != "" {
			tables, isKept := kept[gap.evidence]
			if !isKept {
				floor := behind.Floor(gap.Gap)
				tables = marks.Writes{gap.Ahead: trimmed.Since(floor, gap.Ahead), gap.Behind: trimmed.Since(floor, gap.Behind)}
			}
			gap.tables.AddTables(tables, gap.Ahead, gap.Behind)
		}
		t.bulk.AddTables(gap.tables, gap.Ahead, gap.Behind)
	}
	return nil
}

// keepEvidence gives a shard the rows for the gaps of which it is ahead, and deletes those of gaps that have closed.
func (s sweep) keepEvidence(ctx context.Context, r reading, lost tears) error {
	wanted := map[string]marks.Writes{}
	for p, t := range lost {
		for _, gap := range t.gaps {
			if p.ahead == r.Of && gap.evidence != "" {
				wanted[gap.evidence] = gap.tables
			}
		}
	}
	var kept map[string]marks.Writes
	err := onPrimary(ctx, r.from.Shard, func(ctx context.Context, p primary) (err error) {
		kept, err = p.evidence(ctx)
		return err
	})
	if err != nil {
		return err
	}
	var statements []string
	table := r.from.Table(marks.Table)
	for name, tables := range wanted {
		if kept[name] == nil {
			statements = append(statements, fmt.Sprintf("INSERT IGNORE INTO %s VALUES (%s, %s, 0, 0, '', NULL, %s)",
				table, marks.EvidenceKind, quote(name), quote(tables.Text(r.Of))))
		}
	}
	for name, tables := range kept {
		if wanted[name] == nil && !slices.ContainsFunc(slices.Collect(maps.Keys(tables)), s.IsUnknown) {
			statements = append(statements, fmt.Sprintf("DELETE FROM %s WHERE kind = %s AND lane = %s AND number = 0", table, marks.EvidenceKind, quote(name)))
		}
	}
	if statements == nil {
		return nil
	}
	return r.inLedger(ctx, func(ctx context.Context, l ledger) error { return execAll(ctx, l.Conn, statements...) })
}
