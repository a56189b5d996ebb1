package audit

import (
	"context"
	"database/sql"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

const (
	lockPatience = 10 * time.Second
	lockInterval = 10 * time.Millisecond

	shareLock = " /*!80000 FOR SHARE */ /*M! LOCK IN SHARE MODE */ NOWAIT" // each server skips the other's comment
)

// checkUniques finds values of a unique key that several shards have. Only a key with the AUTO_INCREMENT column needs
// it: under one with the shard key, one of the rows is misplaced, and any other has an index or holds per shard.
func (a *audit) checkUniques(ctx context.Context) error {
	if !a.table.Sharded() || a.copies == nil {
		return nil
	}
	d := a.copies[0].Definition
	id := d.AutoIncrement()
	var keys []schema.Unique
	for _, key := range d.Uniques {
		isIndexed := slices.ContainsFunc(a.table.Indexes, func(x *schema.Index) bool { return x.Unique && x.Ready && x.Name == key.Name })
		if isKeptByID(key, id, a.table) && !isIndexed && !slices.ContainsFunc(key.Columns, a.isUneven) {
			keys = append(keys, key)
		}
	}
	if keys == nil {
		return nil
	}
	return a.eachSharedID(ctx, sqltext.QuoteName(id.Name), func(condition string, holders []*tableCopy) error {
		for _, key := range keys {
			if found, err := a.confirmDuplicate(ctx, key, condition, holders); found || err != nil {
				return err
			}
		}
		return nil
	})
}

// isUneven reports whether the shards disagree about a column.
func (a *audit) isUneven(name string) bool {
	first := a.copies[0].Column(name)
	return slices.ContainsFunc(a.copies, func(c *tableCopy) bool {
		column := c.Column(name)
		return column == nil || column.Collation != first.Collation ||
			column.Declared != first.Declared && (column.KeyKind() != schema.IntegerKey || first.KeyKind() != schema.IntegerKey)
	})
}

// An idStream is one shard's ids in rising order, a chunk at a time.
type idStream struct {
	*tableCopy
	ids  []*big.Int
	rest string // SQL for those that have yet to be read; empty if there are none
}

func (s *idStream) refill(ctx context.Context, id string) error {
	if len(s.ids) > 0 || s.rest == "" {
		return nil
	}
	rows, err := s.rows(ctx, fmt.Sprintf("SELECT DISTINCT %s FROM %s WHERE %s ORDER BY %[1]s LIMIT %[4]d", id, s.sql, s.rest, chunkRows))
	for _, row := range rows {
		n, _ := new(big.Int).SetString(row[0], 10) // a server wrote it
		s.ids = append(s.ids, n)
	}
	s.rest = ""
	if len(rows) == chunkRows {
		s.rest = fmt.Sprint(id, " > ", s.ids[chunkRows-1])
	}
	return err
}

// eachSharedID merges the shards' ids, and calls visit with SQL for each that several have.
func (a *audit) eachSharedID(ctx context.Context, id string, visit func(condition string, holders []*tableCopy) error) error {
	streams := make([]idStream, len(a.copies))
	for i, c := range a.copies {
		streams[i] = idStream{tableCopy: c, rest: id + " IS NOT NULL"}
	}
	for {
		var least *big.Int
		for i := range streams {
			s := &streams[i]
			if err := s.refill(ctx, id); err != nil {
				return err
			}
			if len(s.ids) > 0 && (least == nil || s.ids[0].Cmp(least) < 0) {
				least = s.ids[0]
			}
		}
		if least == nil {
			return nil
		}
		var holders []*tableCopy
		for i := range streams {
			if s := &streams[i]; len(s.ids) > 0 && s.ids[0].Cmp(least) == 0 {
				holders, s.ids = append(holders, s.tableCopy), s.ids[1:]
			}
		}
		if len(holders) > 1 {
			if err := visit(fmt.Sprint(id, " = ", least), holders); err != nil {
				return err
			}
		}
	}
}

// confirmDuplicate locks the rows on all their shards at once. No snapshots would do, as a row can be deleted and
// inserted elsewhere by two transactions of one shard each. It never waits with a lock, so it causes no deadlock.
func (a *audit) confirmDuplicate(ctx context.Context, key schema.Unique, condition string, holders []*tableCopy) (found bool, err error) {
	for deadline := time.Now().Add(lockPatience); time.Now().Before(deadline); time.Sleep(lockInterval) {
		label, shards, err := lockEqualRows(ctx, key, condition, holders)
		switch code := wire.Code(err); {
		case code == wire.CodeLockNowait || code == mysql.ER_LOCK_WAIT_TIMEOUT:
		case err != nil || shards == nil:
			return false, err
		default:
			return true, a.add(Duplicate, strings.Join(shards, ", "), "each has a row with %s, of the unique key %s", label, key.Name)
		}
	}
	return false, wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "The rows of %s with %s may be duplicates, but one stays locked; try again", a.name, condition)
}

// lockEqualRows returns a value of the key that several shards have among the rows that meet a condition, and those shards.
func lockEqualRows(ctx context.Context, key schema.Unique, condition string, holders []*tableCopy) (label string, shards []string, err error) {
	var values []string
	for _, name := range key.Columns {
		column, value := holders[0].Column(name), sqltext.QuoteName(name)
		if column.Collation != "" {
			values = append(values, schema.Hash("WEIGHT_STRING("+value+")"))
		} else {
			values = append(values, schema.Hash(column.Export(value, false)))
		}
	}
	value := "CONCAT(" + strings.Join(values, ", ") + ")" // NULL, which is equal to nothing, if any part is
	transactions, shardsWith, shared := map[*reader]*sql.Tx{}, map[string][]string{}, ""
	for _, c := range holders {
		if transactions[c.reader] == nil {
			tx, err := c.backend.Leased.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
			if err != nil {
				return "", nil, c.explain(err)
			}
			defer func() { _ = tx.Rollback() }() // it has changed nothing
			transactions[c.reader] = tx
		}
		query := fmt.Sprintf("SELECT %s, %s FROM %s WHERE %s LIMIT %d", value, labelOf(c.Definition, key.Columns),
			c.sql, condition+" AND "+c.notStray, chunkRows)
		if err := backend.EachRow(ctx, transactions[c.reader], query+shareLock, nil, func(row []string) {
			if row[0] != "" && !slices.Contains(shardsWith[row[0]], c.place) {
				shardsWith[row[0]] = append(shardsWith[row[0]], c.place)
				if len(shardsWith[row[0]]) > 1 {
					shared, label = row[0], row[1]
				}
			}
		}); err != nil {
			return "", nil, c.explain(err)
		}
	}
	return label, shardsWith[shared], nil
}

// isKeptByID reports whether a unique key holds across physical tables only because it has the table's id, which may be nil.
func isKeptByID(key schema.Unique, id *schema.Column, table *schema.Table) bool {
	if id == nil || id.KeyKind() != schema.IntegerKey || key.Partial {
		return false
	}
	lacksKeyOf := func(level *schema.Table) bool { return schema.IndexOf(key.Columns, level.Rule.Key) < 0 }
	return schema.IndexOf(key.Columns, id.Name) >= 0 && slices.ContainsFunc(table.Levels(), lacksKeyOf)
}
