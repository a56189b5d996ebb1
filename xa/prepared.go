package xa

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
)

var errAttached = errors.New("the connection that prepared it has not ended yet")

// A prepared is a branch that a server lists.
type prepared struct {
	xid
	shard *backend.Shard
}

// listPrepared returns the branches of some shards whose primaries share a server, and how many branches it has in all.
func listPrepared(ctx context.Context, shards []*backend.Shard) (ours []prepared, total int, err error) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	return listPreparedOn(ctx, shards[0].Control(), shards)
}

func listPreparedOn(ctx context.Context, on backend.Querier, shards []*backend.Shard) (ours []prepared, total int, err error) {
	err = backend.EachRow(ctx, on, "XA RECOVER", nil, func(row []string) {
		total++
		length, _ := strconv.Atoi(row[1]) // a server wrote it
		x := xid{row[3][:length], row[3][length:]}
		if row[0] != strconv.Itoa(formatID) || !x.isWellFormed() {
			return
		}
		if i := slices.IndexFunc(shards, x.isOn); i >= 0 {
			ours = append(ours, prepared{x, shards[i]})
		}
	})
	return ours, total, err
}

// primariesOn returns the shards in use that have their primary on a server.
func (c *Coordinator) primariesOn(server *backend.Server) (shards []*backend.Shard) {
	for _, b := range server.Backends() {
		if b == b.Shard.Primary() && b.Shard.Identity().Cluster != "" {
			shards = append(shards, b.Shard)
		}
	}
	return shards
}

// finishAll commits or rolls back branches on one server. The error of each is nil if this call has finished it.
func finishAll(ctx context.Context, branches []prepared, commit []bool) []error {
	errs := awaitOwners(ctx, branches)
	for i, b := range branches {
		if errs[i] != nil {
			continue
		}
		verb := "XA ROLLBACK "
		if commit[i] {
			verb = "XA COMMIT "
		}
		errs[i] = onPrimary(ctx, b.shard, func(ctx context.Context, p primary) error {
			_, err := p.ExecContext(ctx, verb+b.String())
			return err
		})
		switch backend.ErrorNumber(errs[i]) {
		case mysql.ER_XA_RBROLLBACK: // MariaDB's way to finish one without changes
			errs[i] = nil
		case mysql.ER_XAER_NOTA: // or someone else has finished it, which only the next listing can tell
			errs[i] = errAttached
		}
	}
	return errs
}

// awaitOwners returns, for each branch, why it is not yet safe to finish. MariaDB answers an
// XA COMMIT that races with the end of the branch's own connection with OK, and commits nothing.
func awaitOwners(ctx context.Context, branches []prepared) []error {
	errs := make([]error, len(branches))
	if !slices.ContainsFunc(branches, func(b prepared) bool { _, boot := b.owner(); return boot != "" }) {
		return errs
	}
	var boot string
	var busy []string
	err := onPrimary(ctx, branches[0].shard, func(ctx context.Context, p primary) error {
		return p.QueryRowContext(ctx, backend.BootQuery).Scan(&boot)
	})
	if err == nil {
		busy, err = busyConnections(ctx, branches[0].shard.Primary())
	}
	for i, b := range branches {
		if owner, ownersBoot := b.owner(); err != nil {
			errs[i] = err
		} else if ownersBoot == boot && slices.Contains(busy, owner) {
			errs[i] = errAttached
		}
	}
	return errs
}

// busyConnections returns at least those connections that InnoDB has a transaction for.
func busyConnections(ctx context.Context, b *backend.Backend) (ids []string, err error) {
	if view, err := lookAtInnoDB(ctx, b, false); err == nil {
		for _, t := range view.transactions {
			ids = append(ids, t.connection)
		}
		return ids, nil
	}
	// A connection leaves this list a moment before it lets go of its transaction.
	const moment = 500 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	err = backend.EachRow(ctx, b.Control, "SELECT ID FROM information_schema.PROCESSLIST", nil, func(row []string) { ids = append(ids, row[0]) })
	if err == nil {
		_, err = b.Control.ExecContext(ctx, "DO SLEEP(?)", moment.Seconds())
	}
	return ids, err
}
