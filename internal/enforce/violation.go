package enforce

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// A server writes a row index by index. For each it sees to the rows that refer to the old value, then looks for the
// parents of the new one, and then for a duplicate. A rank is a place in that order, which decides between a row's errors.

const lastRank = math.MaxInt

// A Violation is the error of a row.
type Violation struct {
	Err  *wire.Error
	Rank int
}

// IsViolation reports whether an error is that of a unique or foreign key, from a server or from here.
func IsViolation(err error) bool {
	_, isRace := errors.AsType[*job.Race](err)
	return !isRace && backend.Blame(err) == nil && slices.Contains(violations, wire.Code(err))
}

// IsIgnorable reports whether IGNORE skips a row for an error.
func IsIgnorable(err error) bool {
	return IsViolation(err) && wire.Code(err) != mysql.ER_FOREIGN_DUPLICATE_KEY_WITH_CHILD_INFO
}

var violations = []uint16{
	mysql.ER_DUP_ENTRY, mysql.ER_NO_REFERENCED_ROW_2, mysql.ER_ROW_IS_REFERENCED_2, mysql.ER_FOREIGN_DUPLICATE_KEY_WITH_CHILD_INFO,
}

// IsPrecededBy reports whether an error is a shard's, for a missing parent that one server would have looked for first.
func (v *Violation) IsPrecededBy(t *schema.Table, err error) bool {
	return wire.Code(err) == mysql.ER_NO_REFERENCED_ROW_2 && slices.ContainsFunc(t.References, func(r *schema.Reference) bool {
		isNamed := strings.Contains(err.Error(), "FOREIGN KEY ("+sqltext.QuoteNames(r.Columns)+")") // a split table's keys have other names
		return isNamed && rankOf(t, r.FromParts) < v.Rank
	})
}

// textOf returns a value as a server's message has it. The cell of a TIMESTAMP has no time zone, and that
// of a UUID is bytes, so a server is asked for those of a stored row that has the value.
func (e *Enforcer) textOf(t *schema.Table, holder *Row, parts schema.Parts, value []wire.Value) (string, error) {
	shown, value := slices.Clone(parts), slices.Clone(value)
	for i, p := range parts {
		if p.Column != nil && (p.Column.Type == "timestamp" || p.Column.IsPacked()) {
			shown[i] = schema.Part{Expression: "CONCAT(" + p.SQL() + ")"}
		}
	}
	if slices.Equal(shown, parts) {
		return parts.Text(value), nil
	}
	found, err := e.Find(Search{Table: t, Queries: []Query{holder.Query(t)}, Parts: shown, Use: xa.Share, First: true})
	if err != nil || found[0] == nil {
		return parts.Text(value), err
	}
	for i := range shown {
		if shown[i] != parts[i] {
			value[i] = found[0][0].Cells[i]
		}
	}
	return shown.Text(value), nil
}

// rankOfKey returns that of a duplicate.
func rankOfKey(t *schema.Table, name string) int {
	if i := slices.IndexFunc(t.Definition.Uniques, func(key schema.Unique) bool { return key.Name == name }); i >= 0 {
		return 2*i + 1
	}
	return lastRank // it is pending
}

// rankOf returns that of a foreign key, by its columns at either end.
func rankOf(t *schema.Table, parts schema.Parts) int {
	d := t.Definition
	if key := d.KeyStartingWith(parts); key != nil {
		return rankOfKey(t, key.Name) - 1
	}
	serves := func(index []string) bool { return len(index) > 0 && d.Serves(d.PartsOf(index), parts) }
	return 2*len(d.Uniques) + max(0, slices.IndexFunc(d.Indexes, serves))
}

func byRank(references []*schema.Reference, rank func(*schema.Reference) int) []*schema.Reference {
	if len(references) < 2 {
		return references
	}
	return slices.SortedStableFunc(slices.Values(references), func(a, b *schema.Reference) int { return rank(a) - rank(b) })
}

// Reconsider returns the error of a server that has failed to update one row. It had not seen who refers to the value that it was giving up.
func (e *Enforcer) Reconsider(t *schema.Table, old *Row, err error) error {
	for i := 0; e.References && IsViolation(err) && wire.Code(err) == mysql.ER_DUP_ENTRY && i < len(t.Referrers); i++ {
		r := t.Referrers[i]
		key := t.Definition.KeyStartingWith(r.ToParts)
		if key != nil && len(key.Items) == len(r.ToParts) && keyIn(t, err) == key.Name && r.IsEnforced() && old.value(r.ToParts) != nil {
			err = cmp.Or(e.checkUnreferred(r, []Change{{Old: old, New: old}}), err)
		}
	}
	return err
}

// CheckSkipped follows the update of some rows that IGNORE may have skipped on their shard, for a duplicate. One server would
// have begun their cascades first, and failed if one had collided. Without the rows' new values, the proxy cannot tell.
func (e *Enforcer) CheckSkipped(t *schema.Table, rows ...*Row) error {
	for _, r := range t.Referrers {
		if !e.References || !e.cascadeMayCollide || !r.MayCollide() {
			continue
		}
		if hasChildren, err := e.areReferred(r, rows); err != nil {
			return err
		} else if hasChildren {
			return wire.Refuse("this IGNORE of an update of "+t.Name(),
				"it leaves a row as it is, whose cascade to "+r.From.Name()+" could have failed the statement on one server", "leave out IGNORE")
		}
	}
	return nil
}
