package write

import (
	"cmp"
	"fmt"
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

// An id that a client gives must be unique over all sites, which no server sees. A write of such ids:
//
//  1. waits for any INSERT that has been assigned one and commits by itself, and probes the other sites for them;
//  2. locks the suspects in its own transaction, and so waits for whoever is writing them, as it would on one server;
//  3. writes;
//  4. probes again. Of two writes of one id, at least the later sees the other's row here. It is undone, and starts again.
//
// Without suspects, it locks nothing but its own rows, and for many ids the gaps between those; see amongown.go.

const (
	shareLock     = "LOCK IN SHARE MODE"
	exclusiveLock = "FOR UPDATE"
)

var errRace = &job.Race{Final: wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT,
	"The statement was undone, as others keep writing the same id; try restarting transaction")}

// recheck is the look after the write.
func (p *probe) recheck() error {
	p.written = true
	found, err := p.run()
	if err == nil && len(found) > 0 {
		return errRace
	}
	return err
}

// atSites runs work at each of some sites, at the same time, as one step of the statement.
func (p *probe) atSites(sites []schema.Site, use xa.Use, order xa.Order, work func(conn *backend.Conn, i int) error) error {
	if len(sites) == 0 {
		return nil
	}
	shards := p.job.Shards
	conns, err := shards.Enter(p.cluster.Database, sites, use)
	if err != nil {
		return err
	}
	return shards.Leave(shards.FanOut(conns, order, func(i int) error { return work(conns[i], i) }))
}

// atLockedSites is atSites for rows that the statement has locked. Its work is done once.
func (p *probe) atLockedSites(sites []schema.Site, use xa.Use, work func(*backend.Conn, schema.Site) error) error {
	return p.atSites(sites, use, xa.Once, func(conn *backend.Conn, i int) error { return work(conn, sites[i]) })
}

// lock reads the id and some further values of the rows that are suspected, in the session's transaction.
func (p *probe) lock(all suspects, lock string, further []string, visit func(schema.Site, schema.ID, []wire.Value)) error {
	columns := strings.Join(append([]string{p.column.Export(sqltext.QuoteName(p.column.Name), false)}, further...), ", ")
	sites := all.sites()
	rows := make([][][]wire.Value, len(sites))
	err := p.atSites(sites, useFor(lock), xa.LockOrder, func(conn *backend.Conn, i int) error {
		rows[i] = nil
		for ids := range slices.Chunk(all[sites[i]], idsPerQuery) {
			result, err := conn.Fetch(selectRows(p.table, columns, sites[i], match{ids: ids}, allRows+" "+lock))
			if err != nil {
				return err
			}
			rows[i] = append(rows[i], result.Rows...)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for i, site := range sites {
		for _, row := range rows[i] {
			visit(site, p.column.ParseID(row[0].Data), row[1:])
		}
	}
	return nil
}

func useFor(lock string) xa.Use {
	if lock == shareLock {
		return xa.Share
	}
	return xa.Lock
}

// lockSuspects precedes an UPDATE whose rows must not come to equal those of other sites.
func (p *probe) lockSuspects() (err error) {
	if p.known, err = p.run(); err != nil {
		return err
	}
	return p.lock(p.known, shareLock, nil, func(schema.Site, schema.ID, []wire.Value) {})
}

// confirmUnique follows that UPDATE. It locks rows on any shard, so it is a step of the statement by itself.
func (p *probe) confirmUnique() error {
	p.noteOdds()
	if err := p.recheck(); err != nil {
		return err
	}
	duplicate, err := p.findDuplicate()
	return cmp.Or(err, duplicate)
}

// noteOdds adds to the known suspects the ids that the statement itself gives to rows of different sites.
func (p *probe) noteOdds() {
	for i := 1; i < len(p.claims); i++ {
		if a, b := p.claims[i-1], p.claims[i]; a.ID == b.ID && a.Site != b.Site {
			p.known[a.Site], p.known[b.Site] = append(p.known[a.Site], a.ID), append(p.known[b.Site], b.ID)
		}
	}
	p.known.sorted()
}

// findDuplicate follows the write. It compares the known suspects with the rows that have been stored, and returns the error of a pair that are equal.
func (p *probe) findDuplicate() (duplicate, err error) {
	all := suspects{}
	for _, claim := range p.claims {
		for site := range p.known {
			if site != claim.Site && p.known.has(site, claim.ID) {
				all[site], all[claim.Site] = append(all[site], claim.ID), append(all[claim.Site], claim.ID)
			}
		}
	}
	keys := p.table.IDKeys()
	var further []string
	for _, key := range keys {
		further = append(further, keyText(key), keyWeight(p.table.Definition, key))
	}
	type entry struct {
		key    int
		weight string
	}
	holders := map[entry]schema.Site{}
	err = p.lock(all, shareLock, further, func(site schema.Site, _ schema.ID, cells []wire.Value) {
		for i, key := range keys {
			text, weight := cells[2*i], cells[2*i+1]
			if holder, held := holders[entry{i, string(weight.Data)}]; held && holder != site && !weight.Null && duplicate == nil {
				duplicate = p.duplicateOf(key, string(text.Data))
			}
			holders[entry{i, string(weight.Data)}] = site
		}
	})
	return duplicate, err
}

// keyText returns SQL for a row's entry in a key, as a server's message has it.
func keyText(key schema.Unique) string {
	values := make([]string, len(key.Columns))
	for i, name := range key.Columns {
		values[i] = "CONVERT(" + sqltext.QuoteName(name) + " USING utf8mb4)"
	}
	return "CAST(CONCAT_WS('-', " + strings.Join(values, ", ") + ") AS BINARY)"
}

// keyWeight returns SQL for bytes that are the same where rows are equal in a key. They are NULL for a row that equals none.
func keyWeight(d *schema.Definition, key schema.Unique) string {
	values := make([]string, len(key.Columns))
	for i, name := range key.Columns {
		column, quoted := d.Column(name), sqltext.QuoteName(name)
		value := column.Export(quoted, false)
		if column.Collation != "" {
			value = fmt.Sprintf("WEIGHT_STRING(IF(%s = RTRIM(%[1]s), RTRIM(%[1]s), %[1]s))", quoted)
		}
		values[i] = "HEX(" + value + ")"
	}
	return "CAST(CONCAT(" + strings.Join(values, ", ' ', ") + ") AS BINARY)"
}

func (p *probe) duplicateOf(key schema.Unique, entry string) error {
	if key.Partial {
		return refuseVague(p.table)
	}
	return schema.Duplicate(p.table, key.Name, entry, p.job.Session.MariaDB)
}

func refuseVague(t *schema.Table) error {
	return wire.Refuse("this value of "+t.Definition.AutoIncrement().Name+", which a row on another shard or physical table has too",
		"the proxy cannot tell whether they are equal in the rest of their unique key", "give that key's columns as plain values, or give another id")
}
