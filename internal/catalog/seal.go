package catalog

import (
	"context"

	"shardgate/internal/backend"
)

// sealRow names the row of MoveTable that has the id of the latest move whose every copy the shard holds.
const sealRow = "seal"

// Seal notes on a shard that it has every row that the move gives it. The mover calls it for each shard of both sides,
// while statements are stopped, after the last copy and before it records the Switch.
// By that note, a shard that then misses the new record is told from one that has lost rows.
func (m *Move) Seal(ctx context.Context, on Session, shard *backend.Shard) error {
	_, err := on.ExecContext(ctx, "REPLACE INTO "+shard.Table(MoveTable)+" VALUES (?, ?)", sealRow, m.ID)
	return err
}
