package xa

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
)

// Admit returns an error for each server on which transactions cannot work, or could not be recovered.
// It says nothing of one that cannot be reached.
func Admit(ctx context.Context, fleet *backend.Fleet, multiShardWrites bool) error {
	prepares := multiShardWrites && len(fleet.Shards()) > 1
	return errors.Join(guard.Each(onePerAccount(fleet), func(_ int, b *backend.Backend) error {
		ctx, cancel := context.WithTimeout(ctx, controlTimeout)
		defer cancel()
		switch {
		case holds(ctx, b, "@@global.wsrep_on"):
			return fmt.Errorf("%s is a node of a Galera cluster (wsrep_on), which has no XA transactions and keeps named locks to one node; "+
				"use servers with ordinary, semi-synchronous or Group Replication", b.Server.Addr)
		case prepares && denies(ctx, b, "XA RECOVER"):
			return fmt.Errorf("%s: the account cannot run XA RECOVER, so a crash would leave transactions prepared; GRANT XA_RECOVER_ADMIN ON *.*",
				b.Server.Addr)
		}
		return nil
	})...)
}

// onePerAccount returns a backend for each server and account. It includes replicas, which may become primaries.
func onePerAccount(fleet *backend.Fleet) (backends []*backend.Backend) {
	for _, shard := range fleet.Shards() {
		for _, b := range shard.Backends() {
			if !slices.ContainsFunc(backends, func(other *backend.Backend) bool { return other.Control == b.Control }) {
				backends = append(backends, b)
			}
		}
	}
	return backends
}

// holds is false for a condition that the server does not understand.
func holds(ctx context.Context, b *backend.Backend, condition string) (is bool) {
	return b.Control.QueryRowContext(ctx, "SELECT "+condition).Scan(&is) == nil && is
}

func denies(ctx context.Context, b *backend.Backend, query string) bool {
	return isDenied(backend.EachRow(ctx, b.Control, query, nil, func([]string) {}))
}
