package write

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Only the mover can tell a stray that is a copy from one that a program has written to the shard directly.
// So a stray that must make room is not simply deleted: it goes to a table without keys, where the mover looks too.

const (
	straysPerEviction = 1000
	createPatience    = 10 * time.Second
)

// evict takes the strays that meet a condition out of a site, and reports whether there were any.
func evict(conn *backend.Conn, t *schema.Table, site schema.Site, condition wire.Query) (found bool, err error) {
	for t.Strays.Has(site.Shard) {
		// The failed write has a shared lock on its rival already. A stronger one, on a row that is no stray, could deadlock.
		digest := schema.Digest(t.Definition.EvictedColumns())
		result, err := conn.Fetch(ofStrays("SELECT "+digest, t, site, condition, fmt.Sprint("LIMIT ", straysPerEviction, " ", shareLock)))
		if len(result.Rows) == 0 {
			return found, unlessIncomparable(conn, err)
		}
		digests := make([]string, len(result.Rows))
		for i, row := range result.Rows {
			digests[i] = sqltext.QuoteText(string(row[0].Data))
		}
		unchanged := fmt.Sprintf("AND %s IN (%s) LIMIT %d", digest, strings.Join(digests, ", "), len(digests))
		if err := setAside(conn, t, ofStrays("", t, site, condition, unchanged), len(digests)); err != nil {
			return found, err
		}
		if found = true; len(digests) < straysPerEviction {
			break
		}
	}
	return found, nil
}

// unlessIncomparable drops the error of a search for a value that its column cannot be compared with, and that no row has therefore.
func unlessIncomparable(conn *backend.Conn, err error) error {
	if conn.Lost() || wire.Code(err) == mysql.ER_LOCK_DEADLOCK {
		return err
	}
	return nil
}

// setAside moves some rows to the table of evicted ones. from is a statement about them without its verb.
func setAside(conn *backend.Conn, t *schema.Table, from wire.Query, count int) (err error) {
	run := func(verb string) error {
		query := from
		query.SQL = append([]byte(verb), from.SQL...)
		_, err := conn.Fetch(query)
		return err
	}
	// Strays that refer to them stay.
	restore, err := conn.Override(map[string]string{"foreign_key_checks": "0", "sql_safe_updates": "0"})
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, restore()) }()
	var names []string
	for _, column := range t.Definition.EvictedColumns() {
		names = append(names, column.Name)
	}
	// IGNORE keeps a value that the session's sql_mode would not take.
	keep := "INSERT IGNORE INTO " + sqltext.QuoteName(t.EvictedName()) + " SELECT " + nameList(names) + ", UUID_SHORT()"
	if err = run(keep); wire.Code(err) == mysql.ER_NO_SUCH_TABLE {
		err = cmp.Or(createEvicted(conn, t), run(keep))
	}
	switch {
	case err != nil:
		return err
	case conn.End.AffectedRows != uint64(count):
		return errMetStray(t)
	}
	return run("DELETE")
}

// createEvicted uses a control connection, as DDL would commit the session's transaction.
func createEvicted(conn *backend.Conn, t *schema.Table) error {
	b := conn.Backend
	ctx, cancel := context.WithTimeout(conn.Context(), createPatience)
	defer cancel()
	var columns string
	for _, column := range t.Definition.EvictedColumns() {
		columns += column.Declaration(sqltext.QuoteName(column.Name), true) + ", "
	}
	_, err := b.Control.ExecContext(ctx, schema.OwnStatement+" CREATE TABLE IF NOT EXISTS "+b.Table(t.EvictedName())+
		" ("+columns+schema.OwnPrefix+"number BIGINT UNSIGNED PRIMARY KEY) ENGINE = InnoDB")
	if err != nil {
		return b.Unavailable(err)
	}
	return nil
}
