package reshard

import (
	"fmt"
	"strings"
)

// A halt stops a move at rows that it must not delete, until the operator has dealt with them.
type halt struct{ error }

func (h halt) Unwrap() error { return h.error }

// namedRows is how many rows a halt names.
const namedRows = 10

func (j *journal) haltAt(t *table, p place, rows []tuple, reason string) error {
	verb := "RESUME"
	if j.desired.isEnding() {
		verb = strings.ToUpper(string(j.desired))
	}
	return halt{fmt.Errorf("table %s on shard %s has rows that differ from those served, and they are kept: %s. "+
		"Write the same through the proxy, delete them on the shard, or give them up with RESHARD DISCARD; then RESHARD %s. They include those with %w",
		p.name, j.From.Shards[p.shard], reason, verb, t.describeFirst(rows))}
}

// describeFirst returns a condition for the first few of some rows, which start with their primary keys.
func (t *table) describeFirst(rows []tuple) private {
	var primaries []tuple
	for _, row := range rows[:min(len(rows), namedRows)] {
		primaries = append(primaries, t.primaryOf(row))
	}
	return private(conditions(t.primary, primaries)[0])
}
