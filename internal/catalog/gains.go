package catalog

import (
	"context"
	"errors"
	"math/big"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
)

// findLostGains compares the rows that a switched move gives a shard with their originals, which stay until FINISH.
// The shard is from before the switch, so clients have changed neither.
func (s *refresh) findLostGains(ctx context.Context, shard *backend.Shard) (flaw string, err error) {
	index := slices.Index(s.move.Shards, shard)
	for _, name := range s.move.Tables {
		from, to := s.move.From.Tables[name], s.move.To.Tables[name]
		if !from.Strays.Has(index) {
			continue
		}
		balance, err := s.move.balance(ctx, from, to, index)
		if backend.LacksTable(err) || err == nil && balance.Sign() != 0 {
			return "lacks rows of " + to.Name() + " that a move has brought to it", nil
		}
		if err != nil {
			return "", err
		}
	}
	return "", nil
}

// balance is zero if a shard has the rows that the table to puts there, as they are in the table from.
func (m *Move) balance(ctx context.Context, from, to *schema.Table, shard int) (*big.Int, error) {
	byShardAlone := *to
	byShardAlone.Split = nil
	belongs := owned(&byShardAlone, schema.Site{Shard: shard})
	originals := from.Sites()
	if from.Rule.Global {
		originals = originals[:1]
	}
	balance := new(big.Int)
	for _, site := range originals {
		sum, err := m.sumAt(ctx, from, site, belongs)
		if err != nil {
			return nil, err
		}
		balance.Add(balance, sum)
	}
	for part := range to.Parts() {
		sum, err := m.sumAt(ctx, to, schema.Site{Shard: shard, Part: part}, "TRUE")
		if err != nil {
			return nil, err
		}
		balance.Sub(balance, sum)
	}
	return balance, nil
}

// sumAt adds up the digests of a site's own rows that meet a condition.
func (m *Move) sumAt(ctx context.Context, t *schema.Table, site schema.Site, condition string) (*big.Int, error) {
	shard := m.Shards[site.Shard]
	if shard == nil {
		return nil, errors.New("the file lacks shard " + m.From.Shards[site.Shard])
	}
	var digits string
	query := "SELECT " + digestSum(t.Definition) + " FROM " + shard.Table(t.NameAt(site)) + " WHERE " + owned(t, site) + " AND " + condition
	err := shard.Control().QueryRowContext(ctx, query).Scan(&digits)
	sum, _ := new(big.Int).SetString(digits, 10) // a server wrote it
	return sum, err
}

// owned is OwnsAt for a table of any kind.
func owned(t *schema.Table, site schema.Site) string {
	if t.Key == nil {
		return "TRUE"
	}
	return t.OwnsAt(site, "")
}
