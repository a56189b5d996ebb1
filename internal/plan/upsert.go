package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// An upsert may give a key a value that only the server knows. A further assignment then fails the statement if that value
// belongs elsewhere. SQL has no function that raises an error, so it overflows, which not even IGNORE forgives.
const overflow = "1235 * if("

// appendKeyCheck adds that assignment to a part, unless its keys are known to stay at its site.
func (t *Batch) appendKeyCheck(part *Part) error {
	b, table := t.binding, t.insert.Table
	mayLeave := func(key Assignment) bool {
		owner, err := key.Table.Place(b.Constant(key.Value))
		return err != nil || owner != b.placeOf(key.Table, part.Site)
	}
	if !slices.ContainsFunc(t.insert.NewKeys, mayLeave) {
		return nil
	}
	if b.Session.Settings.Mode&sqltext.SimultaneousAssignment != 0 { // the check would see the old key
		return t.insert.refuseNewKey()
	}
	qualifier := sqltext.QuoteName(table.NameAt(part.Site)) + "."
	part.Query.SQL = fmt.Appendf(part.Query.SQL, ", %s = IF(EXP(%s%s, 0, 1)), %[1]s, %[1]s)",
		qualifier+sqltext.QuoteName(table.Key.Name), overflow, table.OwnsAt(part.Site, qualifier))
	return nil
}

// Explain returns the refusal that a server's error stands for, if it comes from the check of a new key, and otherwise that error.
func (in *Insert) Explain(err error) error {
	if in.NewKeys == nil || wire.Code(err) != mysql.ER_DATA_OUT_OF_RANGE || !strings.Contains(err.Error(), overflow) {
		return err
	}
	return in.refuseNewKey()
}

func (in *Insert) refuseNewKey() error {
	level := in.NewKeys[0].Table
	return wire.Refuse("this value of "+level.Key.Name+" in ON DUPLICATE KEY UPDATE",
		"it is the "+level.KeyRole()+", and the row may belong on another shard or physical table", "use an UPDATE")
}

// checkNewIDs refuses an upsert that gives the id a constant other than the one in its row. No counter and no probe would cover that.
func (t *Batch) checkNewIDs(column *schema.Column, inRow fill) error {
	given := inRow.value.AsInteger()
	for _, value := range t.insert.NewIDs {
		id := t.binding.Constant(value).AsInteger()
		if inRow.source == generated || id.Kind != schema.Integer || column.ID(id) != column.ID(given) {
			return RefuseNewID(column)
		}
	}
	return nil
}

// RefuseNewID is for an upsert that changes an AUTO_INCREMENT column.
func RefuseNewID(column *schema.Column) error {
	return wire.Refuse("changing "+column.Name+" in ON DUPLICATE KEY UPDATE",
		"it is the AUTO_INCREMENT column, and gets the value of neither the old row nor the new one", "use an UPDATE")
}
