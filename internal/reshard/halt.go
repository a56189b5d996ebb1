package reshard

import (
	"context"
	"fmt"
	"strings"
)

// A halt stops a move at rows that it must not delete, until the operator has dealt with them.
type halt struct{ error }

func (h halt) Unwrap() error { return h.error }

// namedRows is how many rows a halt names.
const namedRows = 10

func (m *mover) haltAt(t *table, p place, rows []tuple, reason string) error {
	verb := "RESUME"
	if m.desired.isEnding() {
		verb = strings.ToUpper(string(m.desired))
	}
	return halt{fmt.Errorf("table %s on shard %s has rows that differ from those served, and they are kept: %s. "+
		"Write the same through the proxy, delete them on the shard, or give them up with RESHARD DISCARD; then RESHARD %s. They include those with %w",
		p.name, m.From.Shards[p.shard], reason, verb, t.describeFirst(rows))}
}

// describeFirst returns a condition for the first few of some rows, which start with their primary keys.
func (t *table) describeFirst(rows []tuple) private {
	var primaries []tuple
	for _, row := range rows[:min(len(rows), namedRows)] {
		primaries = append(primaries, t.primaryOf(row))
	}
	return private(conditions(t.primary, primaries)[0])
}

// acceptFound has the strays that are given up count as copies, when they are next compared with their receipts.
func (m *mover) acceptFound(ctx context.Context) error {
	return m.accept(ctx, func(l *leftover) []string {
		if m.Doubted[l.name] != "" {
			return allStrays
		}
		return conditions(l.table.primary, m.Written[l.name])
	})
}

// discard forgets the direct writes and doubts that have been found so far, so that those rows count as copies.
func (m *mover) discard(ctx context.Context) error {
	clear(m.Written)
	m.HasHalted = false
	clear(m.Deleted)
	clear(m.Doubted)
	clear(m.Copied)
	if m.Switched {
		m.Fingerprints = orEmpty(m.Fingerprints)
		for _, name := range m.Tables {
			m.Fingerprints[name] = "taken for copied"
		}
	} else {
		clear(m.Positions) // so that those writes are not read again, and all is verified
	}
	if err := m.save(ctx); err != nil {
		return err
	}
	return resting(m.Switched).replace(ctx, m.home(), m.Home(), wantDiscard)
}
