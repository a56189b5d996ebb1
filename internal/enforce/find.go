package enforce

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// A Query is for the rows at a site that meet a condition.
type Query struct {
	Site      schema.Site
	Condition string
}

// A Search is some queries of one table. They run as the terms of a UNION, since a server may scan a small table for an IN or an OR, and lock all of it.
type Search struct {
	Table   *schema.Table
	Queries []Query
	Parts   schema.Parts // that it reads of each row
	Use     xa.Use       // xa.Share or xa.Lock
	First   bool         // one row of each query will do

	// SparesGaps leaves out the queries for which no row is there or on its way. They would lock the gaps in which others insert.
	SparesGaps bool
}

const (
	termsPerQuery = 64
	probePatience = 30 * time.Second
)

// Find runs a search in the session's transaction, and returns the rows of each query.
func (e *Enforcer) Find(s Search) ([][]*Row, error) {
	if s.Queries != nil && e.job.Held.Temporary[e.database.NameOf(s.Table)] != nil {
		return nil, wire.Refuse("this write while a temporary table hides "+s.Table.Name(), "the proxy must read that for a foreign key",
			"give the temporary table another name")
	}
	found, byShard := make([][]*Row, len(s.Queries)), map[int][]int{}
	for i, q := range s.Queries {
		byShard[q.Site.Shard] = append(byShard[q.Site.Shard], i)
	}
	if s.SparesGaps && e.job.Held.Locked == nil { // or the session itself may keep the probes out
		if err := e.spare(&s, byShard); err != nil {
			return nil, err
		}
	}
	var sites []schema.Site
	for _, shard := range slices.Sorted(maps.Keys(byShard)) {
		sites = append(sites, schema.Site{Shard: shard})
	}
	if sites == nil {
		return found, nil
	}
	conns, err := e.job.Shards.Enter(e.database, sites, s.Use)
	if err != nil {
		return nil, err
	}
	err = e.job.Shards.FanOut(conns, xa.LockOrder, func(n int) error {
		for some := range slices.Chunk(byShard[sites[n].Shard], termsPerQuery) {
			if err := s.read(conns[n], some, found); err != nil {
				return err
			}
		}
		return nil
	})
	if err = e.job.Shards.Leave(err); err != nil {
		return nil, err
	}
	return found, e.Hold(slices.Concat(found...))
}

// Hold counts some rows against the statement's memory.
func (e *Enforcer) Hold(rows []*Row) error {
	const bytesPerRow, bytesPerCell, copies = 160, 40, 4 // as cells, in conditions and in entries
	size := 0
	for _, row := range rows {
		size += bytesPerRow
		for _, cell := range row.Cells {
			size += bytesPerCell + copies*len(cell.Data)
		}
	}
	return e.job.Memory.Reserve(size)
}

func (s *Search) read(conn *backend.Conn, queries []int, found [][]*Row) error {
	tail := " LOCK IN SHARE MODE"
	if s.Use == xa.Lock {
		tail = " FOR UPDATE"
	}
	if s.First {
		tail = " LIMIT 1" + tail
	} else {
		tail = " LIMIT " + sqltext.NoLimit + tail
	}
	sql := s.union(queries, s.Parts, sqltext.QuoteName, tail)
	result, err := conn.Fetch(wire.Query{SQL: []byte(sql)})
	for _, i := range queries {
		found[i] = nil
	}
	for _, cells := range result.Rows {
		_, i := cells[0].Integer()
		found[i] = append(found[i], &Row{s.Queries[i].Site, s.Parts, cells[1:]})
	}
	return err
}

// union returns SQL whose rows start with the numbers of their queries.
func (s *Search) union(queries []int, parts schema.Parts, name func(table string) string, tail string) string {
	exports, terms := "", make([]string, len(queries))
	if len(parts) > 0 {
		exports = ", " + parts.Exports()
	}
	for n, i := range queries {
		q := s.Queries[i]
		terms[n] = fmt.Sprintf("SELECT %d%s FROM %s WHERE (%s) AND %s%s", i, exports, name(s.Table.NameAt(q.Site)), q.Condition, s.Table.NotStray(q.Site, ""), tail)
	}
	if len(terms) == 1 {
		return terms[0]
	}
	return "(" + strings.Join(terms, ") UNION ALL (") + ") LIMIT " + sqltext.NoLimit
}

// spare keeps of each shard's queries those that may find a row. It asks on connections that never wait, and keep no lock.
func (e *Enforcer) spare(s *Search, byShard map[int][]int) error {
	ctx, cancel := context.WithTimeout(e.job.Tx.Context(), probePatience)
	defer cancel()
	shards, all := slices.Collect(maps.Keys(byShard)), e.job.Snapshot.Cluster(e.database).Shards
	kept := make([][]int, len(shards))
	errs := guard.Each(shards, func(n, shard int) error {
		for some := range slices.Chunk(byShard[shard], termsPerQuery) {
			suspects, err := s.probe(ctx, all[shard], some)
			if err != nil {
				return all[shard].Unavailable(err)
			}
			kept[n] = append(kept[n], suspects...)
		}
		return nil
	})
	if err := cmp.Or(errs...); err != nil {
		return cmp.Or(e.job.Tx.CheckTime(), err)
	}
	for n, shard := range shards {
		byShard[shard] = kept[n]
		if kept[n] == nil {
			delete(byShard, shard)
		}
	}
	return nil
}

// probe returns the queries that find a row, or meet a lock. A server does not say which has, so it is then asked again in halves.
func (s *Search) probe(ctx context.Context, shard *backend.Shard, queries []int) (suspects []int, err error) {
	terms := s.union(queries, nil, shard.Table, " LIMIT 1"+backend.WithoutWaiting)
	if len(queries) == 1 {
		terms = "(" + terms + ")"
	}
	isDemoted := false // and so may lack the newest rows
	err = backend.EachRow(ctx, shard.Primary().Probes, "(SELECT NULL FROM DUAL WHERE NOT "+backend.Writable+") UNION ALL "+terms, nil, func(row []string) {
		i, notANumber := strconv.Atoi(row[0])
		suspects, isDemoted = append(suspects, i), isDemoted || notANumber != nil
	})
	switch code, half := backend.ErrorNumber(err), len(queries)/2; {
	case isDemoted:
		return nil, backend.ErrDemoted
	case code != wire.CodeLockNowait && code != mysql.ER_LOCK_WAIT_TIMEOUT && code != mysql.ER_LOCK_DEADLOCK:
		return suspects, err
	case half == 0:
		return queries, nil
	default:
		first, err := s.probe(ctx, shard, queries[:half])
		second, errSecond := s.probe(ctx, shard, queries[half:])
		return slices.Concat(first, second), cmp.Or(err, errSecond)
	}
}
