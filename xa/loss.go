package xa

import (
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/wire"
)

// losses are the commits that some shard has lost while its peers have them. A value is never changed, and nil stands for none.
type losses struct {
	gaps    []marks.Gap
	written map[marks.Peer]marks.Footprint
}

// lacks reports whether a gap is not known to be a loss.
func (l *losses) lacks(gap marks.Gap) bool { return l == nil || !slices.Contains(l.gaps, gap) }

// refuse returns an error if a statement could touch rows of a shard that a lost commit has written.
func (l *losses) refuse(shard *backend.Shard, touched marks.Footprint) error {
	if l.written[marks.PeerOf(shard)].ChangesTo(touched) == 0 {
		return nil
	}
	return wire.Refuse("this statement now", "a shard has lost its part of a transaction that wrote these rows", "see SHOW XA TRANSACTIONS")
}
