package ddl

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A unique key may lack the shard key if it has the AUTO_INCREMENT column, whose values the proxy keeps apart.
// The rows that are there already have had no such care, and no shard can compare its own with another's.

// newIDKey returns a unique key that comes to rest on the AUTO_INCREMENT column by the change, or nil.
func (r *trial) newIDKey(d *plan.Define) *schema.Unique {
	id, changed := r.after.AutoIncrement(), d.Table.With(r.after)
	if id == nil || !d.Table.Sharded() || d.Table.Rule.LocalUnique || r.before.Column(id.Name) == nil {
		return nil
	}
	for i, key := range r.after.Uniques {
		lacks := func(column *schema.Column) bool { return schema.IndexOf(key.Columns, column.Name) < 0 }
		isOld := func(old schema.Unique) bool { return slices.Equal(old.Columns, key.Columns) }
		if slices.ContainsFunc(changed.KeyColumns(), lacks) && !slices.ContainsFunc(r.before.Uniques, isOld) {
			return &r.after.Uniques[i]
		}
	}
	return nil
}

// checkIDsDiffer fails if two rows of the held targets have one id, and a new key forbids that.
func (a *alteration) checkIDsDiffer() error {
	r := a.trials[a.targets[0]]
	key := r.newIDKey(a.plan)
	if key == nil {
		return nil
	}
	id, err := a.findTwice(r.after.AutoIncrement().Name)
	switch {
	case id == nil:
		return err
	case len(key.Columns) > 1 || key.Partial:
		return wire.Refuse("the unique key "+key.Name+" while two rows have the id "+string(id),
			"it could not be checked across shards", "give those rows different ids")
	case a.Statement.Dialect.MariaDB:
		return wire.Errorf(mysql.ER_DUP_ENTRY, "Duplicate entry '%s' for key '%s'", id, key.Name)
	}
	return wire.Errorf(mysql.ER_DUP_ENTRY, "Duplicate entry '%s' for key '%s.%s'", id, a.plan.Name, key.Name)
}

// An idStream is one shard's ids, in the order of their bytes.
type idStream struct {
	on      *shardConn
	columns []wire.Column
	head    []byte // nil after the last
}

// findTwice merges the shards' values of a column, and returns the first that comes twice, or nil.
func (a *alteration) findTwice(column string) (id []byte, err error) {
	var streams []*idStream
	for _, on := range a.shards {
		defer on.Drain()
		s, err := a.openIDs(on, column)
		if err != nil {
			return nil, err
		}
		streams = append(streams, s)
	}
	for last := []byte(nil); err == nil; {
		streams = slices.DeleteFunc(streams, func(s *idStream) bool { return s.head == nil })
		if len(streams) == 0 {
			break
		}
		least := slices.MinFunc(streams, func(s, other *idStream) int { return bytes.Compare(s.head, other.head) })
		if bytes.Equal(least.head, last) {
			return last, nil
		}
		last = least.head
		err = least.advance()
	}
	return nil, err
}

func (a *alteration) openIDs(on *shardConn, column string) (*idStream, error) {
	s := &idStream{on: on}
	var selects []string
	for _, t := range a.targets {
		if t.on == on {
			selects = append(selects, "SELECT CAST(CAST("+sqltext.QuoteName(column)+" AS DECIMAL(20)) AS BINARY) FROM "+sqltext.QuoteName(t.name))
		}
	}
	err := on.adapt(ownVariables(a.Statement.Dialect))
	if err != nil || selects == nil {
		return s, err
	}
	n, err := on.Ask(wire.Query{SQL: []byte(strings.Join(selects, " UNION ALL ") + " ORDER BY 1" + allRows)})
	if err == nil {
		s.columns, err = on.ReadColumns(n)
	}
	if err != nil {
		return s, err
	}
	return s, s.advance()
}

func (s *idStream) advance() error {
	s.head = nil
	payload, err := s.on.ReadRow()
	if payload == nil {
		return err
	}
	cells, err := wire.ParseRow(nil, payload, s.columns, false)
	if err == nil {
		s.head = append([]byte{}, cells[0].Data...)
	}
	return err
}
