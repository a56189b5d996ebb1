package sequence

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
)

// Table is the name of the table of counters, and Definition what follows it in CREATE TABLE.
const (
	Table      = schema.OwnPrefix + "sequences"
	Definition = `(
		name         VARBINARY(256) NOT NULL PRIMARY KEY,
		last_id      BIGINT UNSIGNED NULL COMMENT 'NULL until it is read from the shards',
		holder       VARBINARY(32) NOT NULL DEFAULT '' COMMENT 'who took the last block',
		held_until   DATETIME(6) NOT NULL DEFAULT '2000-01-01' COMMENT 'UTC',
		others_until DATETIME(6) NOT NULL DEFAULT '2000-01-01' COMMENT 'when the leases of earlier holders end')`
)

// presentRun is SQL for a name that changes when a server restarts. UUID_SHORT() holds the time of its start.
// A counter's holder is the run that wrote it, a colon, and the Sequence's own name.
const presentRun = "HEX(CRC32(CONCAT_WS(' ', @@server_id, @@hostname, @@port, UUID_SHORT() >> 24)))"

// inFirstSecond is SQL for whether the server has started in this very second. Its next run could then have the same name.
const inFirstSecond = "(UUID_SHORT() >> 24) & 0xFFFFFFFF = UNIX_TIMESTAMP()"

var errReadOnly = errors.New("its server is read-only")

// A counter is a table's row, with its times relative to the server's clock.
type counter struct {
	last          sql.Null[uint64]
	holder        string
	heldUntil     string
	held, others  time.Duration // until held_until and others_until
	isOfOtherKind bool          // see convert.go

	run    string // of the server that it was read from
	tenure uint64 // of its shard then
}

// isInherited reports whether the row was written before the server's restart, or on another server.
func (c *counter) isInherited() bool {
	run, _, named := strings.Cut(c.holder, ":")
	return named && run != c.run
}

// renew makes b a block that serves a request.
func (s *Sequence) renew(ctx context.Context, b *block, r Request) error {
	b.resize(backend.Now())
	if b.mayExtend(s.host.Tenure()) {
		if done, err := s.extend(ctx, b, r); done || err != nil {
			return err
		}
	}
	for {
		c, done, err := s.attempt(ctx, b, r)
		if done || err != nil {
			return err
		}
		if d := b.doubt(&c); d != none {
			if err := s.resolve(ctx, b, &c, d); err != nil {
				return err
			}
		}
	}
}

// attempt reads the counter, and takes a block unless it is in doubt or another proxy is quicker.
// It has one connection, so all that it does is on one run of one server.
func (s *Sequence) attempt(ctx context.Context, b *block, r Request) (c counter, done bool, err error) {
	tenure := s.host.Tenure()
	host := s.host.Primary()
	conn, err := host.Leased.Conn(ctx)
	if err != nil {
		return c, false, host.Unavailable(err)
	}
	defer conn.Close()
	if c, err = s.read(ctx, conn, host); err != nil {
		return c, false, host.Unavailable(err)
	}
	c.tenure = tenure
	if b.doubt(&c) != none {
		return c, false, nil
	}
	done, err = s.reserve(ctx, conn, host, b, &c, r)
	return c, done, err
}

// read returns the table's row, which it makes if there is none. It waits out the server's first second.
func (s *Sequence) read(ctx context.Context, conn *sql.Conn, host *backend.Backend) (c counter, err error) {
	query := "SELECT last_id, holder, CAST(held_until AS CHAR), " + presentRun + ", " + inFirstSecond + `,
		TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), held_until), TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), others_until)
		FROM ` + host.Table(Table) + " WHERE name = ?"
	for {
		var heldMicros, othersMicros int64
		var isEarly bool
		err = conn.QueryRowContext(ctx, query, s.stored.Name()).Scan(&c.last, &c.holder, &c.heldUntil, &c.run, &isEarly, &heldMicros, &othersMicros)
		if err == nil && isEarly {
			if err := s.pause(ctx, hold); err != nil {
				return c, err
			}
			continue
		}
		if !errors.Is(err, sql.ErrNoRows) {
			c.held, c.others = leftOfHold(heldMicros), leftOfHold(othersMicros)
			c.isOfOtherKind = s.isOfOtherKind(c.holder)
			return c, err
		}
		if _, err = conn.ExecContext(ctx, "INSERT IGNORE INTO "+host.Table(Table)+" (name) VALUES (?)", s.stored.Name()); err != nil {
			return c, err
		}
	}
}

// leftOfHold bounds a time that another server's clock may have set.
func leftOfHold(micros int64) time.Duration {
	return time.Duration(min(max(micros, 0), hold.Microseconds())) * time.Microsecond
}

// reserve raises the counter unless that has changed since it was read. Only a request for new ids takes a lease.
func (s *Sequence) reserve(ctx context.Context, conn *sql.Conn, host *backend.Backend, b *block, c *counter, r Request) (done bool, err error) {
	next, holder := *b, c.run+":"+s.holder
	held, others := c.held, c.others
	isUnbroken := c.holder == holder && c.last.Valid && c.last.V == b.end && b.tenancy != nil
	next.isShared = !isUnbroken && b.tenancy != nil
	if !isUnbroken { // or the rest of the last block is not lost
		next.used, next.expires, next.tenancy = max(c.last.V, b.floor), 0, &tenancy{}
		held, others = 0, max(held, others)
	}
	_, last, fits := r.place(next.used, s.greatest)
	if !fits {
		return false, s.exhausted()
	}
	next.end = max(c.last.V, last+min(b.spare, s.greatest-last))
	next.renewed, next.resolved = backend.Now(), none
	next.othersDone = next.renewed + others
	if r.Count > 0 {
		next.expires, held = next.renewed+idLease, hold
	}
	result, err := conn.ExecContext(ctx, "UPDATE "+host.Table(Table)+` SET last_id = ?, holder = ?,
		held_until = UTC_TIMESTAMP(6) + INTERVAL ? MICROSECOND, others_until = UTC_TIMESTAMP(6) + INTERVAL ? MICROSECOND
		WHERE name = ? AND last_id <=> ? AND holder = ? AND held_until = ?`,
		next.end, holder, held.Microseconds(), others.Microseconds(), s.stored.Name(), c.lastOrNil(), c.holder, c.heldUntil)
	switch {
	case backend.ErrorNumber(err) == mysql.ER_LOCK_WAIT_TIMEOUT:
		return false, nil
	case err != nil:
		return false, host.Unavailable(err)
	}
	if changed, _ := result.RowsAffected(); changed == 0 { // the driver always knows
		return false, nil
	}
	if err := confirmWritable(ctx, conn); err != nil {
		return false, host.Unavailable(err)
	}
	if r.Count > 0 {
		next.tenancy.until.Store(int64(next.renewed + hold))
	}
	*b = next
	return true, nil
}

func (c *counter) lastOrNil() any {
	if !c.last.Valid {
		return nil
	}
	return c.last.V
}

// confirmWritable follows a write. A privileged account can write on a primary that has been demoted, and its successor would not hear of that.
func confirmWritable(ctx context.Context, conn *sql.Conn) error {
	var writable bool
	if err := conn.QueryRowContext(ctx, "SELECT "+backend.Writable).Scan(&writable); err != nil || writable {
		return err
	}
	return errReadOnly
}

// Restart makes a table's counter start again from what the shards say, as after TRUNCATE.
func Restart(ctx context.Context, host *backend.Shard, table string) error {
	_, err := host.Control().ExecContext(ctx, "UPDATE "+host.Table(Table)+" SET last_id = NULL, holder = CONCAT("+presentRun+", ':') WHERE name = ?", table)
	return err
}
