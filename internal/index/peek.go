package index

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/guard"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

const peekPatience = 2 * time.Second

// ifDemoted continues a query for entries. It gives a row without a name if the server may lack the latest.
const ifDemoted = " UNION ALL SELECT '', '', 0 FROM DUAL WHERE NOT " + backend.Writable

// Peek reads some entries from the primaries, committed or not, and outside any transaction. It locks nothing.
// They list the holders that any snapshot can show which was open when it began.
func Peek(j *job.Job, cluster *catalog.Cluster, names []string) (Entries, error) {
	ctx, cancel := context.WithTimeout(j.Tx.Context(), peekPatience)
	defer cancel()
	sites, groups := ByShard(cluster.Database, names)
	if len(sites) == 1 {
		return peekAt(ctx, j, cluster.Shards[sites[0].Shard], groups[0])
	}
	found := make([]Entries, len(sites))
	errs := guard.Each(sites, func(i int, site schema.Site) (err error) {
		found[i], err = peekAt(ctx, j, cluster.Shards[site.Shard], groups[i])
		return err
	})
	return united(found), cmp.Or(errs...)
}

func peekAt(ctx context.Context, j *job.Job, shard *backend.Shard, names []string) (Entries, error) {
	found, primary := Entries{}, shard.Primary()
	for some := range slices.Chunk(names, namesPerQuery) {
		err := j.Probe(ctx, primary.Probes, []*backend.Shard{shard}, plainSelect(primary.Table(schema.EntryTable), some, ifDemoted), func(row []string) {
			found[row[0]] = parseEntry([]byte(row[0]), wire.Value{Data: []byte(row[1]), Null: row[2] == "1"})
		})
		if err != nil {
			return nil, shard.Unavailable(err)
		}
	}
	if found[""] != nil {
		return nil, shard.Unavailable(backend.ErrDemoted)
	}
	return found, nil
}

// A thoroughness says what a peek must not miss.
type thoroughness uint8

const (
	committed   thoroughness = iota
	uncommitted              // too, which costs a statement
	latest                   // even if the proxy has yet to notice that the server has been demoted
)

// peekFor is Peek between the steps of a statement. Where it can, it uses the pool, which is larger and cheaper.
func peekFor(j *job.Job, names []string, sees thoroughness) (Entries, error) {
	if j.Tx.HasBranches() || j.Tx.HasPinned() { // it must not wait for the pool while it holds some of that
		return Peek(j, j.Cluster(), names)
	}
	sites, groups := ByShard(j.Plan.Database, names)
	conns, err := j.Shards.Enter(j.Plan.Database, sites, xa.Peek)
	if err != nil {
		return nil, err
	}
	found := make([]Entries, len(sites))
	peek := func(i int) (err error) {
		tail := ""
		if sees >= uncommitted {
			conns[i].Prepend("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
		}
		if sees == latest {
			tail = ifDemoted
		}
		found[i], err = fetch(j, conns[i], groups[i], tail)
		if err != nil { // the level may still be in force
			conns[i].Close()
		} else if found[i][""] != nil {
			err = conns[i].Shard.Unavailable(backend.ErrDemoted)
		}
		return err
	}
	if len(conns) == 1 {
		err = peek(0)
	} else {
		err = j.Shards.FanOut(conns, xa.Once, peek)
	}
	return united(found), j.Shards.Leave(err)
}

// fetch reads some entries in one query without locks, under any session's settings.
func fetch(j *job.Job, conn *backend.Conn, names []string, tail string) (Entries, error) {
	query := plainSelect(schema.EntryTable, names, tail)
	if j.Session.Settings.IsOff("sql_big_selects") {
		query = backend.Unguarded(query)
	}
	result, err := conn.Fetch(wire.Query{SQL: []byte(query)})
	found := make(Entries, len(result.Rows))
	for _, cells := range result.Rows {
		e := parseEntry(cells[0].Data, cells[1])
		found[e.Name] = e
	}
	return found, err
}

func plainSelect(table string, names []string, tail string) string {
	literals := make([]string, len(names))
	for i, name := range names {
		literals[i] = sqltext.QuoteBytes([]byte(name))
	}
	columns := "name, holders"
	if tail != "" {
		columns += ", holders IS NULL"
	}
	where := " WHERE name IN (" + strings.Join(literals, ", ") + ")"
	return "SELECT /*M! SQL_NO_CACHE */ " + columns + " FROM " + table + where + tail + " LIMIT " + sqltext.NoLimit
}

func united(sets []Entries) Entries {
	if len(sets) == 1 {
		return sets[0]
	}
	all := Entries{}
	for _, some := range sets {
		maps.Copy(all, some)
	}
	return all
}
