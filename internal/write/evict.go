package write

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/gather"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Only the mover can tell a stray that is a copy from one that a program has written to the shard directly.
// So a stray that must make room is not simply deleted: it goes to a table without keys, where the mover looks too.

const (
	straysPerEviction = 500
	createPatience    = 10 * time.Second
)

// evict takes the strays that meet a condition out of a site, and reports whether there were any.
func evict(conn *backend.Conn, t *schema.Table, site schema.Site, condition wire.Query) (found bool, err error) {
	for mayHaveMore := t.Strays.Has(site.Shard); mayHaveMore; {
		identities, err := findStrays(conn, t, site, condition)
		if identities == nil {
			return found, unlessIncomparable(err)
		}
		moved, err := setAside(conn, t, site, strings.Join(identities, " OR "))
		if err != nil {
			return found, err
		}
		found, mayHaveMore = true, moved && len(identities) == straysPerEviction
	}
	return found, nil
}

// findStrays returns a condition for each of the first strays that meet one of the session's. They hold under gather.ExactSettings.
func findStrays(conn *backend.Conn, t *schema.Table, site schema.Site, condition wire.Query) (identities []string, err error) {
	var exports []string
	for _, name := range t.Definition.Primary {
		exports = append(exports, t.Definition.Column(name).Export(sqltext.QuoteName(name), false))
	}
	// The failed write has a shared lock on its rival already. A stronger one, on a row that is no stray, could deadlock.
	result, err := conn.Fetch(ofStrays("SELECT "+strings.Join(exports, ", "), t, site, match{condition: condition},
		fmt.Sprint("LIMIT ", straysPerEviction, " ", shareLock)))
	if err != nil {
		return nil, err
	}
	for _, row := range result.Rows {
		var equals []string
		for i, name := range t.Definition.Primary {
			equals = append(equals, string(t.Definition.Column(name).Literal([]byte(sqltext.QuoteName(name)+" = "), &row[i])))
		}
		identities = append(identities, strings.Join(equals, " AND "))
	}
	return identities, nil
}

// incomparable has the errors of a search for a value that its column cannot hold, besides those of the class 22.
var incomparable = []uint16{
	mysql.ER_CANT_AGGREGATE_2COLLATIONS, mysql.ER_CANT_AGGREGATE_3COLLATIONS, mysql.ER_CANT_AGGREGATE_NCOLLATIONS, mysql.ER_INVALID_CHARACTER_STRING,
	mysql.ER_TRUNCATED_WRONG_VALUE_FOR_FIELD, mysql.ER_WRONG_VALUE,
	3854, 3988, // MySQL cannot convert a string
	1977, 4078, // MariaDB cannot convert a character, or compare two types
}

// unlessIncomparable drops such an error, since no row has that value.
func unlessIncomparable(err error) error {
	if err != nil && (slices.Contains(incomparable, wire.Code(err)) || strings.HasPrefix(wire.AsError(err).State, "22")) {
		return nil
	}
	return err
}

// setAside moves the strays that meet a condition to the table of evicted rows, and reports whether any was left.
// Outside a transaction no lock lasts, so it names them by their digests too, and deletes only what it has kept.
func setAside(conn *backend.Conn, t *schema.Table, site schema.Site, condition string) (moved bool, err error) {
	settings := gather.ExactVariables(false)
	settings["foreign_key_checks"] = "0" // strays that refer to them stay
	restore, err := conn.Override(settings)
	if err != nil {
		return false, err
	}
	defer func() { err = cmp.Or(err, restore()) }()
	run := func(verb, tail string) (backend.Result, error) {
		return conn.Fetch(ofStrays(verb, t, site, match{condition: wire.Query{SQL: []byte(condition)}}, tail))
	}
	columns := t.Definition.EvictedColumns()
	digest := schema.Digest(columns)
	found, err := run("SELECT "+digest, allRows+" "+shareLock)
	if len(found.Rows) == 0 {
		return false, err
	}
	var names, digests []string
	for _, column := range columns {
		names = append(names, column.Name)
	}
	for _, row := range found.Rows {
		digests = append(digests, sqltext.QuoteText(string(row[0].Data)))
	}
	unchanged := "AND " + digest + " IN (" + strings.Join(digests, ", ") + ")"
	keep := "INSERT INTO " + sqltext.QuoteName(t.EvictedName()) + " SELECT " + sqltext.QuoteNames(names) + ", UUID_SHORT()"
	_, err = run(keep, unchanged)
	if wire.Code(err) == mysql.ER_NO_SUCH_TABLE {
		if err = createEvicted(conn, t); err == nil {
			_, err = run(keep, unchanged)
		}
	}
	if err != nil {
		return false, err
	}
	if conn.End.AffectedRows != uint64(len(digests)) {
		return false, errMetStray(t)
	}
	_, err = run("DELETE", unchanged)
	return true, err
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
	switch {
	case backend.ErrorNumber(err) != 0: // such as for a table that has as many columns as one can
		return wire.Refuse("this write now", fmt.Sprintf("a row of %s that is being moved is in its way, and no table to keep that in can be made (%v)",
			t.Name(), b.Conceal(err)), afterTheMove)
	case err != nil:
		return b.Unavailable(err)
	}
	return nil
}
