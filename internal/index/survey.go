package index

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

const (
	// A batch is the rows that are dealt with together. It ends at either bound.
	batchRows, batchBytes = 20_000, 4 << 20

	busyPause = 5 * time.Millisecond
	shareLock = " /*!80000 FOR SHARE */ /*M! LOCK IN SHARE MODE */ NOWAIT" // each server skips the other's comment
)

// A survey reads whole tables while clients use them. It never waits for a row's lock, so it is part of no deadlock.
type survey struct {
	cluster  *catalog.Cluster
	tenures  []uint64
	readers  []*sql.Conn   // by shard; those of one server share theirs
	patience time.Duration // with rows that stay locked; 0 for no end
	progress progress
	worked   time.Duration // in scans
}

// openSurvey connects to the primaries. The connections are never replaced, so they show whether a server has been restarted.
func openSurvey(ctx context.Context, c *catalog.Cluster) (*survey, error) {
	s := &survey{cluster: c}
	for i, shard := range c.Shards {
		s.tenures = append(s.tenures, shard.Tenure())
		b := shard.Primary()
		if j := slices.IndexFunc(c.Shards[:i], func(other *backend.Shard) bool { return other.Primary().Leased == b.Leased }); j >= 0 {
			s.readers = append(s.readers, s.readers[j])
			continue
		}
		conn, err := b.Leased.Conn(ctx)
		if err == nil {
			s.readers = append(s.readers, conn)
			_, err = conn.ExecContext(ctx, "SET wait_timeout = 86400, net_write_timeout = 600"+
				" /*!80000 , transaction_isolation = 'READ-COMMITTED' */ /*M! , tx_isolation = 'READ-COMMITTED' */")
		}
		if err != nil {
			s.close()
			return nil, b.Unavailable(err)
		}
	}
	return s, nil
}

func (s *survey) close() {
	for _, conn := range s.readers {
		backend.Discard(conn)
	}
}

// checkCurrent returns catalog.ErrOvertaken if rows have moved, or a primary has changed.
func (s *survey) checkCurrent() error {
	for i, shard := range s.cluster.Shards {
		if shard.Tenure() != s.tenures[i] {
			return catalog.ErrOvertaken
		}
	}
	if s.cluster.Now().Identity() != s.cluster.Identity() {
		return catalog.ErrOvertaken
	}
	return nil
}

// A source is a table, and the parts of it that are read.
type source struct {
	table       *schema.Table
	value, keys schema.Parts
}

// A pair is a row of a source.
type pair struct {
	value, keys []wire.Value
	site        schema.Site
}

// sourceOf returns the rows that an index lists: its table's own, or those of an heir.
func sourceOf(x *schema.Index, heir *schema.Lineage) source {
	if heir != nil {
		return source{heir.Child, schema.Parts{{Column: heir.Key}}, schema.Parts{{Column: heir.Root}}}
	}
	return source{x.Table, x.Parts, x.Table.KeyParts()}
}

// sites leaves out the copies of a global table.
func (from source) sites() []schema.Site {
	if from.table.Rule.Global {
		return from.table.Sites()[:1]
	}
	return from.table.Sites()
}

func (s *survey) nameAt(t *schema.Table, site schema.Site) string {
	return s.cluster.Shards[site.Shard].Table(t.NameAt(site))
}

// selectAt returns a query for the pairs at a site that meet a condition.
func (s *survey) selectAt(from source, site schema.Site, condition string) string {
	return fmt.Sprintf("SELECT %s FROM %s WHERE %s AND %s",
		slices.Concat(from.value, from.keys).Exports(), s.nameAt(from.table, site), condition, from.table.NotStray(site, ""))
}

// eachBatch visits the pairs whose values have no NULL. Each site is read in one snapshot, as a row whose primary key changes could slip between chunks.
func (s *survey) eachBatch(ctx context.Context, from source, visit func([]pair) error) error {
	defer func(began time.Time) { s.worked += time.Since(began) }(time.Now())
	for _, site := range from.sites() {
		var batch []pair
		var size int
		flush := func() error {
			pairs := batch
			batch, size = nil, 0
			if err := s.checkCurrent(); err != nil || pairs == nil {
				return err
			}
			return visit(pairs)
		}
		err := s.eachRow(ctx, s.readers[site.Shard], site, s.selectAt(from, site, "TRUE"), func(cells []wire.Value) error {
			s.progress.Rows++
			if value := cells[:len(from.value)]; !schema.HasNull(value) {
				batch = append(batch, pair{value, cells[len(value):], site})
			}
			for _, cell := range cells {
				size += len(cell.Data)
			}
			if len(batch) < batchRows && size < batchBytes {
				return nil
			}
			return flush()
		})
		if err == nil {
			err = flush()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// eachRow calls use with the rows of a query, which it may keep.
func (s *survey) eachRow(ctx context.Context, on backend.Querier, site schema.Site, query string, use func([]wire.Value) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	shard := s.cluster.Shards[site.Shard]
	rows, err := on.QueryContext(ctx, query)
	if err != nil {
		return explain(shard, err)
	}
	defer rows.Close()
	columns, err := rows.Columns()
	targets := make([]any, len(columns))
	for err == nil && rows.Next() {
		cells := make([]wire.Value, len(columns))
		for i := range cells {
			targets[i] = &cells[i].Data
		}
		err = rows.Scan(targets...)
		if err != nil {
			break
		}
		for i := range cells {
			cells[i].Null = cells[i].Data == nil
		}
		if err := use(cells); err != nil {
			cancel() // or the rest would be read first
			return err
		}
	}
	return explain(shard, cmp.Or(err, rows.Err()))
}

// explain leaves out a server's message, which may quote a row.
func explain(shard *backend.Shard, err error) error {
	if number := backend.ErrorNumber(err); number != 0 {
		return wire.Errorf(number, "%s has answered with error %d", shard, number)
	} else if err != nil {
		return shard.Unavailable(err)
	}
	return nil
}

func isBusy(err error) bool {
	return slices.Contains([]uint16{wire.CodeLockNowait, mysql.ER_LOCK_WAIT_TIMEOUT, mysql.ER_LOCK_DEADLOCK}, wire.Code(err))
}

// A look reads pairs beside the scan, in one transaction for each server.
type look struct {
	*survey
	ctx          context.Context
	lock         string
	transactions map[*sql.DB]*sql.Tx
}

// glance calls work with a look that locks nothing. It may see half of a commit.
func (s *survey) glance(ctx context.Context, work func(*look) error) error {
	return s.lookWith(ctx, "", work)
}

// confirm calls work with a look that keeps the rows that it finds as they are. It starts again if one is locked.
func (s *survey) confirm(ctx context.Context, work func(*look) error) error {
	for began := time.Now(); ; pause(ctx, busyPause+time.Since(began)/20) {
		err := s.lookWith(ctx, shareLock, work)
		if !isBusy(err) {
			return err
		}
		if s.patience > 0 && time.Since(began) > s.patience {
			return wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "Some rows may be at fault, but they stay locked; try again")
		}
	}
}

func (s *survey) lookWith(ctx context.Context, lock string, work func(*look) error) error {
	l := &look{s, ctx, lock, map[*sql.DB]*sql.Tx{}}
	defer func() {
		for _, tx := range l.transactions {
			_ = tx.Rollback() // it has changed nothing
		}
	}()
	return work(l)
}

// find returns the pairs at some sites that meet a condition. tail continues the query.
func (l *look) find(from source, sites []schema.Site, condition, tail string) (found []pair, err error) {
	for _, site := range sites {
		shard := l.cluster.Shards[site.Shard]
		pool := shard.Primary().Leased
		var on backend.Querier = pool
		if l.lock != "" && l.transactions[pool] == nil {
			tx, err := pool.BeginTx(l.ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
			if err != nil {
				return nil, explain(shard, err)
			}
			l.transactions[pool] = tx
		}
		if l.lock != "" {
			on = l.transactions[pool]
		}
		query := strings.Replace(l.selectAt(from, site, condition), "SELECT", "SELECT"+distinctUnless(tail), 1) + tail + l.lock
		if err := l.eachRow(l.ctx, on, site, query, func(cells []wire.Value) error {
			found = append(found, pair{cells[:len(from.value)], cells[len(from.value):], site})
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// distinctUnless keeps the answer to a query without a LIMIT small.
func distinctUnless(limit string) string {
	if limit == "" {
		return " DISTINCT"
	}
	return ""
}

var errEnough = errors.New("the search is over")

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
