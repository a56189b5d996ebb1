package catalog

import (
	"context"
	"fmt"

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

// CheckEpoch returns an error unless a shard is at this stage of the move. It is ErrOvertaken if the shard is past it,
// as after the home shard has lost its last commits. One that is behind may lack rows whose originals must then be kept.
func (m *Move) CheckEpoch(ctx context.Context, on Session, shard *backend.Shard) error {
	r, _, err := readRecordOn(ctx, on, shard.Primary())
	switch serves := m.record.index(shard.Name) >= 0; {
	case err != nil:
		return err
	case r != nil && r.Epoch > m.record.Epoch:
		return ErrOvertaken
	case serves && (r == nil || r.Epoch < m.record.Epoch):
		return fmt.Errorf("the record of %s is behind the others; shardgate check says why", shard)
	}
	return nil
}
