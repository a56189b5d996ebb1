package index

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// namesPerQuery is how many entries one statement names.
const namesPerQuery = 500

// ByShard divides the names of some entries among the shards that keep them. Both are in locking order.
func ByShard(d *schema.Database, names []string) (sites []schema.Site, groups [][]string) {
	byShard := map[int][]string{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		shard, _ := d.Entries.Place(schema.Constant{Kind: schema.Binary, Bytes: []byte(name)}) // a ring has a place for any bytes
		byShard[shard] = append(byShard[shard], name)
	}
	for _, shard := range slices.Sorted(maps.Keys(byShard)) {
		sites, groups = append(sites, schema.Site{Shard: shard}), append(groups, byShard[shard])
	}
	return sites, groups
}

// Enter adds some entries' holders in the session's transaction, and returns those entries that there were, as they were.
func Enter(j *job.Job, d *schema.Database, wanted Entries) (Entries, error) {
	return inStep(j, d, slices.Collect(maps.Keys(wanted)), xa.Write, func(conn *backend.Conn, names []string, before Entries) error {
		return Store(conn, wanted, names, before)
	})
}

// Retract takes back what Enter has added for rows that will not be stored after all, since it would lead readers astray until it is swept.
func Retract(j *job.Job, d *schema.Database, unwanted, before Entries) error {
	var names []string
	for name, entry := range unwanted {
		if old := before[name]; old != nil {
			if _, differs := old.with(entry); differs {
				names = append(names, name)
			}
		}
	}
	_, err := inStep(j, d, names, xa.Write, func(conn *backend.Conn, names []string, _ Entries) error {
		rows := make([]string, len(names))
		for i, name := range names {
			rows[i] = before[name].row(0)
		}
		return setHolders(conn, rows)
	})
	return err
}

// Lock reads some entries in the session's transaction, with the locks of xa.Share or xa.Lock. Nobody can then store their values.
func Lock(j *job.Job, d *schema.Database, names []string, use xa.Use) (Entries, error) {
	return inStep(j, d, names, use, func(conn *backend.Conn, names []string, found Entries) error { return read(conn, names, use, found) })
}

// inStep has each shard that keeps some of the entries fill a set of them, and returns all of those.
func inStep(j *job.Job, d *schema.Database, names []string, use xa.Use, work func(*backend.Conn, []string, Entries) error) (Entries, error) {
	if len(names) == 0 {
		return nil, nil
	}
	sites, groups := ByShard(d, names)
	restore := j.TouchEntries(d, sites, groups, schema.ShardSet{})
	defer restore()
	conns, err := j.Shards.Enter(d, sites, use)
	if err != nil {
		return nil, err
	}
	found := make([]Entries, len(sites))
	err = j.Shards.FanOut(conns, xa.LockOrder, func(i int) error {
		found[i] = Entries{}
		for some := range slices.Chunk(groups[i], namesPerQuery) {
			if err := work(conns[i], some, found[i]); err != nil {
				return err
			}
		}
		return nil
	})
	for i := 1; err == nil && i < len(found); i++ {
		maps.Copy(found[0], found[i])
	}
	return found[0], j.Shards.Leave(err)
}

// Store is Enter for some names of one shard, on a connection that is in a transaction. It adds what there was to before.
// Every entry gets a new stamp, which tells the sweeper that its holders may have come back.
func Store(conn *backend.Conn, wanted Entries, names []string, before Entries) error {
	stamp := rand.Int64()
	rows := make([]string, len(names))
	for i, name := range names {
		rows[i] = wanted[name].row(stamp)
	}
	// An entry that was there gets the complement, by which the read below knows it.
	if err := conn.Exec(fmt.Sprintf("%s ON DUPLICATE KEY UPDATE stamp = %d", insertOf(rows), ^stamp)); err != nil || conn.End.AffectedRows == uint64(len(names)) {
		return err
	}
	result, err := conn.Fetch(selectOf(names, fmt.Sprint("WHERE stamp = ", ^stamp), xa.Lock))
	rows = rows[:0]
	for _, cells := range result.Rows {
		old := parseEntry(cells[0].Data, cells[1])
		before[old.Name] = old
		if both, differs := old.with(wanted[old.Name]); differs {
			rows = append(rows, both.row(stamp))
		}
	}
	if err != nil || len(rows) == 0 {
		return err
	}
	return setHolders(conn, rows)
}

// setHolders is for entries that exist.
func setHolders(conn *backend.Conn, rows []string) error {
	return conn.Exec(insertOf(rows) + " ON DUPLICATE KEY UPDATE holders = VALUES(holders)")
}

func (e *Entry) row(stamp int64) string {
	holders := "NULL"
	if packed := e.packedHolders(); !packed.Null {
		holders = sqltext.QuoteBytes(packed.Data)
	}
	return fmt.Sprintf("(X'%x', X'%x', %s, %d)", e.Name, e.Value, holders, stamp)
}

func insertOf(rows []string) string {
	return "INSERT INTO " + schema.EntryTable + " VALUES " + strings.Join(rows, ", ")
}

func selectOf(names []string, where string, use xa.Use) wire.Query {
	literals, lock := make([]string, len(names)), "FOR UPDATE"
	for i, name := range names {
		literals[i] = sqltext.QuoteBytes([]byte(name))
	}
	if use == xa.Share {
		lock = "LOCK IN SHARE MODE"
	}
	from := sqltext.ByKey(schema.EntryTable+" FORCE INDEX (PRIMARY)", schema.EntryKey, literals)
	return wire.Query{SQL: fmt.Appendf(nil, "%s FROM %s %s LIMIT %s %s", backend.Unguarded("SELECT name, holders"), from, where, sqltext.NoLimit, lock)}
}

func read(conn *backend.Conn, names []string, use xa.Use, found Entries) error {
	result, err := conn.Fetch(selectOf(names, "", use))
	for _, cells := range result.Rows {
		found[string(cells[0].Data)] = parseEntry(cells[0].Data, cells[1])
	}
	return err
}
