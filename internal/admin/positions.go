package admin

import (
	"cmp"
	"context"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/job"
	"shardgate/internal/wire"
	"shardgate/xa"
)

var positionColumns = []wire.Column{wire.TextColumn("database"), wire.TextColumn("shard"), wire.TextColumn("backend"), wire.TextColumn("position")}

// Each server skips the other's comment.
const positionQuery = `SELECT @@log_bin /*!80000 AND @@gtid_mode = 'ON', @@global.gtid_executed */ /*M! , @@gtid_binlog_pos */`

// ShowPositions lists the GTID positions of all primaries, as a transaction may span logical databases.
func ShowPositions(j *job.Job, fleet *backend.Fleet) error {
	shards := fleet.Shards()
	var rows [][]string
	err := interruptibly(j, func(ctx context.Context) error {
		return betweenChanges(ctx, j.Snapshot, func() error {
			return xa.BetweenCommits(ctx, shards, func(ctx context.Context) (err error) {
				rows, err = readPositions(ctx, shards)
				return err
			})
		})
	})
	if err != nil {
		return err
	}
	return j.WriteTable(positionColumns, rows)
}

// readPositions asks each server once, so that its shards can be restored together.
func readPositions(ctx context.Context, shards []*backend.Shard) ([][]string, error) {
	primaries, positions := make([]*backend.Backend, len(shards)), map[*backend.Server]*string{}
	var asked []*backend.Backend
	for i, shard := range shards {
		b := shard.Primary()
		primaries[i] = b
		if positions[b.Server] == nil {
			positions[b.Server], asked = new(string), append(asked, b)
		}
	}
	errs := guard.Each(asked, func(_ int, b *backend.Backend) error {
		var logs bool
		if err := b.Control.QueryRowContext(ctx, positionQuery).Scan(&logs, positions[b.Server]); err != nil {
			return b.Unavailable(err)
		} else if !logs {
			return wire.Refuse("SHOW SHARD POSITIONS", b.String()+" logs no GTIDs", "turn on log_bin and, on MySQL, gtid_mode")
		}
		return nil
	})
	var rows [][]string
	for _, b := range primaries {
		rows = append(rows, []string{b.Shard.Database, b.Shard.Name, b.Server.Addr, strings.ReplaceAll(*positions[b.Server], "\n", "")})
	}
	return rows, cmp.Or(errs...)
}
