package write

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

func (p *probe) pool(site schema.Site) *sql.DB { return p.primaries[site.Shard].Probes }

// inOrder returns a query for the first ids at a site that meet a condition.
func (p *probe) inOrder(site schema.Site, condition string, limit int) string {
	name := sqltext.QuoteName(p.column.Name)
	return "SELECT " + name + p.from(site, condition) + " ORDER BY " + name + " LIMIT " + strconv.Itoa(limit)
}

func (p *probe) between(first, last schema.ID) string {
	return fmt.Sprintf("%s BETWEEN %s AND %s", sqltext.QuoteName(p.column.Name), p.column.AppendID(nil, first), p.column.AppendID(nil, last))
}

func (p *probe) nameAt(site schema.Site) string {
	return p.primaries[site.Shard].Table(p.table.NameAt(site))
}

func (p *probe) from(site schema.Site, condition string) string {
	return " FROM " + p.nameAt(site) + idIndex(p.table) + " WHERE " + condition + " AND " + p.table.NotStray(site, "")
}

// fromList is from for a lookup's ids. IN is cheaper, and does until the lookup has met a lock, which may be another row's.
func (p *probe) fromList(l lookup) string {
	if !l.hasMetLock {
		return p.from(l.site, p.column.IsAmong(l.ids))
	}
	return " FROM " + withIDs(p.table, p.nameAt(l.site), l.ids) + " WHERE " + p.table.NotStray(l.site, "")
}

// withIDs returns a FROM clause's text for the rows that have some ids, which touches no other row.
func withIDs(t *schema.Table, name string, ids []schema.ID) string {
	column := t.Definition.AutoIncrement()
	var values []string
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		values = append(values, string(column.AppendID(nil, id)))
	}
	return sqltext.ByKey(name+idIndex(t), sqltext.QuoteName(column.Name), values)
}

func idIndex(t *schema.Table) string {
	return " FORCE INDEX (" + sqltext.QuoteName(t.Definition.IDIndex) + ")"
}

// ask runs some selects of their own number and an id as one query. It fails if the server is no longer a primary, and so may lack the newest ids.
func (p *probe) ask(ctx context.Context, site schema.Site, selects []string, visit func(number int, id schema.ID)) error {
	var demotion error
	query := strings.Join(append(selects, "(SELECT NULL, NULL FROM DUAL WHERE NOT "+backend.Writable+")"), " UNION ALL ")
	err := backend.EachRow(ctx, p.pool(site), query, nil, func(row []string) {
		if number, err := strconv.Atoi(row[0]); err == nil {
			visit(number, p.column.ParseID([]byte(row[1])))
		} else {
			demotion = backend.ErrDemoted
		}
	})
	return cmp.Or(err, demotion)
}

// eachID visits the result of a query for ids, which may be long.
func (p *probe) eachID(ctx context.Context, on *sql.DB, query string, visit func(schema.ID)) error {
	rows, err := on.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	for digits := (sql.RawBytes{}); rows.Next(); {
		if err := rows.Scan(&digits); err != nil {
			return err
		}
		visit(p.column.ParseID(digits))
	}
	return rows.Err()
}

func isBusy(err error) bool {
	code := backend.ErrorNumber(err)
	return gaveUpOnLock(code) || code == mysql.ER_LOCK_DEADLOCK
}

func gaveUpOnLock(code uint16) bool {
	return code == wire.CodeLockNowait || code == mysql.ER_LOCK_WAIT_TIMEOUT
}
