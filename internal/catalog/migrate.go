package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/marks"
	"shardgate/internal/schema"
)

// A shard of an earlier format is migrated by itself, whenever a refresh finds it. Each step can be repeated.
//
// Proxies of format 1 leave no marks, those of format 2 enter no values in indexes, and both may go on serving for a while. So the servers must stop them:
//
//  1. The shard gets the tables that it lacks, and DecisionTable another column. The INSERTs of format 1 name no columns,
//     so those proxies can no longer decide a commit or a rollback.
//  2. The record gets its new format, and an epoch for each that it skips. Only then does a new connection serve today's proxies, and no longer theirs.
//  3. The connections that they have are ended. The gate table of format 1 and the migratedRow go last, and show until then that this step is due.
//
// An earlier record is read as having that epoch already, so migrating a shard puts it neither ahead of the others nor behind them.

const (
	firstFormat = 1
	gateTable   = schema.OwnPrefix + "gate"
	migratedRow = "migrated" // of MoveTable

	// presentEpoch is SQL for the epoch of a record of any format.
	presentEpoch = "(epoch + 3 - format)"

	// migrationPatience is how long a step waits for a table. It outlasts the commit of a frozen proxy.
	migrationPatience = backend.Lease + 2*time.Second
)

// sortByFormat notes which shards have been migrated. Those that a move is adding or removing count too.
func (cs *census) sortByFormat() {
	cs.formats = map[string]int{}
	for _, m := range cs.next.members().Shards {
		switch r := cs.copies[m.Name]; {
		case r == nil:
		case r.Format < format:
			cs.formats[m.Name] = r.Format
			cs.unmigrated = append(cs.unmigrated, cs.shards[m.Name])
		default:
			cs.migrated = append(cs.migrated, cs.shards[m.Name])
		}
	}
}

// migrate migrates the shards that a refresh has found fit to serve. If there were any, it returns a new refresh.
func (k *schemaTracker) migrate(ctx context.Context, s *refresh) *refresh {
	shards := slices.DeleteFunc(slices.Clone(s.unmigrated), func(shard *backend.Shard) bool { return s.down[shard.Name] != nil })
	if len(shards) == 0 {
		return s
	}
	cluster := s.next.Cluster
	errs := guard.Each(shards, func(_ int, shard *backend.Shard) error { return migrateShard(ctx, shard, cluster) })
	s = k.refresh(ctx)
	for i, shard := range shards {
		delete(k.cleared, shard.Name)
		if errs[i] != nil {
			s.unfinished, s.waiting = append(s.unfinished, fmt.Errorf("%s cannot be migrated to format %d yet: %w", shard, format, errs[i])), true
			continue
		}
		shard.NoteChange()
		k.catalog.log.Info("a shard has been migrated", "shard", shard.String(), "format", format)
	}
	return s
}

// migrateShard takes steps 1 and 2.
func migrateShard(ctx context.Context, shard *backend.Shard, cluster string) error {
	return onWritable(ctx, shard, migrationPatience, func(ctx context.Context, conn *sql.Conn) error {
		unlock, err := lockRecordOn(ctx, conn, shard)
		if err != nil {
			return err
		}
		defer unlock()
		r, name, err := readRecordOn(ctx, conn, shard.Primary())
		switch {
		case err != nil:
			return err
		case r == nil || r.Cluster != cluster || name != shard.Name:
			return ErrOvertaken
		case r.Format == format: // by another proxy
			return nil
		}
		if err := createOwnTables(ctx, conn, shard); err != nil {
			return err
		}
		if r.Format == firstFormat { // a dump that is loaded over a shard leaves the marks of later commits, which would hide that it has lost them
			_, err = conn.ExecContext(ctx, "DELETE FROM "+shard.Table(marks.Table))
		}
		if err == nil {
			_, err = conn.ExecContext(ctx, "REPLACE INTO "+shard.Table(MoveTable)+" VALUES (?, '')", migratedRow)
		}
		if err != nil {
			return err
		}
		_, err = conn.ExecContext(ctx, "UPDATE "+shard.Table(backend.RecordTable)+" SET epoch = "+presentEpoch+", format = ?", format)
		return err
	})
}

// widenDecisions takes step 1, unless the table has that column.
func widenDecisions(ctx context.Context, on Session, shard *backend.Shard) error {
	table := shard.Table(DecisionTable)
	err := backend.EachRow(ctx, on, "SELECT format FROM "+table+" LIMIT 0", nil, func([]string) {})
	if backend.ErrorNumber(err) == mysql.ER_BAD_FIELD_ERROR {
		_, err = on.ExecContext(ctx, "ALTER TABLE "+table+" ADD "+decisionFormatColumn)
	}
	return err
}

// clearEarlierFormats takes step 3 where it is due. What fails is left to the next refresh, since prepared branches can have locks on the table.
func (s *refresh) clearEarlierFormats(ctx context.Context) {
	shards := slices.DeleteFunc(slices.Clone(s.migrated), func(shard *backend.Shard) bool { return s.cleared[shard.Name] })
	present := backend.Identity{Cluster: s.next.Cluster, Epoch: s.next.Epoch}
	errs := guard.Each(shards, func(_ int, shard *backend.Shard) error { return s.catalog.clearShard(ctx, shard, present) })
	for i, shard := range shards {
		s.cleared[shard.Name] = backend.UnlessAbsent(errs[i]) == nil
	}
}

func (c *Catalog) clearShard(ctx context.Context, shard *backend.Shard, present backend.Identity) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var isDue bool
	row, table, ignore := shard.Table(MoveTable)+" WHERE name = '"+migratedRow+"'", shard.Table(gateTable), func([]string) {}
	if err := backend.EachRow(ctx, shard.Control(), "SELECT 1 FROM "+row, nil, func([]string) { isDue = true }); err != nil {
		return err
	}
	errGate := backend.EachRow(ctx, shard.Control(), "SELECT name FROM "+table+" LIMIT 0", nil, ignore)
	if errGate != nil && (!isDue || !backend.LacksTable(errGate)) {
		return errGate
	}
	for range format - firstFormat {
		present.Epoch--
		if err := c.endConnections(ctx, shard.Primary(), present); err != nil {
			return err
		}
	}
	return onWritable(ctx, shard, time.Second, func(ctx context.Context, conn *sql.Conn) error {
		_, err := conn.ExecContext(ctx, "DELETE FROM "+row)
		if err == nil { // a branch keeps such locks even through a crash
			err = backend.EachRow(ctx, conn, "SELECT name FROM "+table+" FOR UPDATE NOWAIT", nil, ignore)
		}
		if err == nil {
			_, err = conn.ExecContext(ctx, "DROP TABLE "+table)
		}
		return err
	})
}

// endConnections ends those of a server that route by an epoch which is over.
func (c *Catalog) endConnections(ctx context.Context, b *backend.Backend, of backend.Identity) error {
	ids, err := b.Registered(ctx, of.LockPrefix())
	for _, id := range ids {
		_, errKill := b.Control.ExecContext(ctx, "KILL "+id)
		if backend.ErrorNumber(errKill) != mysql.ER_NO_SUCH_THREAD {
			err = errors.Join(err, errKill)
		}
	}
	if ids != nil {
		c.log.Warn("a proxy of an earlier version is still running, and has been shut out; stop it", "server", b.Server.Addr, "reason", err)
	}
	return err
}

// onWritable calls work with a connection to a shard's primary, unless that is read-only. Neither a lock nor a frozen proxy holds it up for long.
func onWritable(ctx context.Context, shard *backend.Shard, patience time.Duration, work func(context.Context, *sql.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	conn, err := shard.Primary().Leased.Conn(ctx)
	if err != nil {
		return err
	}
	defer backend.Discard(conn)
	var isWritable bool
	if err := conn.QueryRowContext(ctx, "SELECT "+backend.Writable).Scan(&isWritable); err != nil {
		return err
	}
	if !isWritable {
		return ErrDemoted
	}
	if _, err := conn.ExecContext(ctx, fmt.Sprint("SET lock_wait_timeout = ", patience.Seconds())); err != nil {
		return err
	}
	return work(ctx, conn)
}
