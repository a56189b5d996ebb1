package reshard

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
)

// A mark is a value that the mover writes to a shard, to find a moment again in its binary log or in a replica's.
type mark struct {
	Mover  string `json:"mover"`
	Number int64  `json:"number"` // rises from each mover to the next, too
}

const markFormat = "mark %d of %s"

// firstMark returns a mark after which a new mover's follow.
func firstMark(p *progress) mark {
	return mark{rand.Text(), slices.Max(append(slices.Collect(maps.Values(p.Copied)), time.Now().UnixMicro()))}
}

func parseMark(text string) (k mark, isMark bool) {
	_, err := fmt.Sscanf(text, markFormat, &k.Number, &k.Mover)
	return k, err == nil
}

// writeMark stores the next mark in one of a backend's rows.
func (j *journal) writeMark(ctx context.Context, on catalog.Session, b *backend.Backend, row string) error {
	j.mark.Number++
	return writeRow(ctx, on, b, row, fmt.Appendf(nil, markFormat, j.mark.Number, j.mark.Mover))
}

// lostCopies returns a shard that lacks the last copies which it was given, as after a crash, a failover or a restore, or nil.
func (j *journal) lostCopies(ctx context.Context) (*backend.Shard, error) {
	for i, shard := range j.Shards {
		if j.Copied[shard.Name] == 0 || j.links[i] == nil {
			continue
		}
		var last mark
		err := backend.EachRow(ctx, j.links[i].reader, "SELECT value FROM "+shard.Table(catalog.MoveTable)+" WHERE name = ?", []any{copiedRow},
			func(row []string) { last, _ = parseMark(row[0]) })
		if err != nil {
			return nil, err
		}
		if last.Number < j.Copied[shard.Name] {
			return shard, nil
		}
	}
	return nil, nil
}
