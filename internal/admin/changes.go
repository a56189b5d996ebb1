package admin

import (
	"context"
	"database/sql"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

const (
	changePatience = 10 * time.Second // for the schema changes that are under way
	longestHold    = 30 * time.Second // after which a server takes the lock from a proxy that is frozen
)

// betweenChanges calls work while no proxy's schema change is on its way through the shards of any database.
func betweenChanges(ctx context.Context, snapshot *catalog.Snapshot, work func() error) error {
	holders := map[*backend.Backend]*sql.Conn{}
	defer func() {
		for _, conn := range holders {
			backend.Discard(conn) // and with it the lock
		}
	}()
	deadline := time.Now().Add(changePatience)
	for _, d := range snapshot.Databases {
		if d.Unavailable != nil {
			return d.Unavailable
		}
		home := snapshot.Cluster(d).Shards[schema.Home].Primary()
		conn, err := home.Leased.Conn(ctx)
		if err != nil {
			return home.Unavailable(err)
		}
		holders[home] = conn
		if err := holdChanges(ctx, conn, home, max(0, time.Until(deadline))); err != nil {
			return err
		}
	}
	if err := work(); err != nil {
		return err
	}
	for home, conn := range holders { // a connection that answers has had its lock throughout
		if err := conn.PingContext(ctx); err != nil {
			return home.Unavailable(err)
		}
	}
	return nil
}

// holdChanges takes the lock at which a database's schema changes take turns.
func holdChanges(ctx context.Context, conn *sql.Conn, home *backend.Backend, patience time.Duration) error {
	var granted sql.NullBool
	_, err := conn.ExecContext(ctx, "SET wait_timeout = ?", int(longestHold.Seconds()))
	if err == nil {
		err = conn.QueryRowContext(ctx, "SELECT GET_LOCK(?, ?)", schema.ChangeLockName(home.Shard.Identity().Cluster), patience.Seconds()).Scan(&granted)
	}
	if err != nil {
		return home.Unavailable(err)
	}
	if !granted.Bool {
		return wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "A schema change of %s is under way; try again once it has ended", home.Shard.Database)
	}
	return nil
}
