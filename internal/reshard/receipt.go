package reshard

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A new place's log may not tell which rows were written directly, as after a purge or a failover. So until the switch, each
// transaction of the mover's also leaves a receipt on the shard, with a hash of each copy that it has made or deleted.
// A stray that no receipt stands for is no copy.

const (
	receiptTable      = schema.OwnPrefix + "receipts"
	receiptDefinition = `(
		name    VARBINARY(256) NOT NULL,
		number  BIGINT NOT NULL,
		deleted BOOLEAN NOT NULL,
		hashes  LONGBLOB NOT NULL COMMENT 'in hexadecimal',
		PRIMARY KEY (name, number)) ENGINE = InnoDB`

	hashBytes        = 8
	hashesPerReceipt = 20_000
)

// hashOf takes the exports of a row's stored columns.
func hashOf(cells []wire.Value) uint64 {
	hash := xxhash.New()
	var head [8]byte
	for _, cell := range cells {
		length := uint64(len(cell.Data))
		if !cell.Null {
			length++
		}
		_, _ = hash.Write(binary.BigEndian.AppendUint64(head[:0], length)) // it never fails
		_, _ = hash.Write(cell.Data)
	}
	return hash.Sum64()
}

// A receipt is for some rows of one table and shard.
type receipt struct {
	deleted bool
	hashes  []byte
}

func (r *receipt) add(cells []wire.Value) {
	r.hashes = binary.BigEndian.AppendUint64(r.hashes, hashOf(cells))
}

func (m *mover) writeReceipt(ctx context.Context, t *table, shard int, r receipt) error {
	for hashes := range slices.Chunk(r.hashes, hashesPerReceipt*hashBytes) {
		m.mark.Number++
		if err := exec(ctx, m.links[shard].writer, fmt.Sprintf("INSERT INTO %s VALUES (%s, %d, %t, '%x')",
			m.Shards[shard].Table(receiptTable), sqltext.QuoteText(t.own.Name()), m.mark.Number, r.deleted, hashes)); err != nil {
			return err
		}
	}
	return nil
}

// eachReceipted visits the hashes in a shard's receipts for a table, the oldest first.
func (m *mover) eachReceipted(ctx context.Context, t *table, shard int, visit func(hash uint64, deleted bool)) error {
	query := "SELECT deleted, hashes FROM " + m.Shards[shard].Table(receiptTable) + " WHERE name = " + sqltext.QuoteText(t.own.Name()) + " ORDER BY number"
	return backend.UnlessAbsent(scan(ctx, m.links[shard].writer, query, func(cells []wire.Value) error {
		hashes, err := hex.AppendDecode(nil, cells[1].Data)
		for ; len(hashes) >= hashBytes; hashes = hashes[hashBytes:] {
			visit(binary.BigEndian.Uint64(hashes), string(cells[0].Data) == "1")
		}
		return err
	}))
}

// makeReceiptTables leaves those that are there as they are.
func (m *mover) makeReceiptTables(ctx context.Context) error {
	return m.onReceiptTables(ctx, "CREATE TABLE IF NOT EXISTS %s "+receiptDefinition)
}

func (m *mover) dropReceiptTables(ctx context.Context) error {
	return m.onReceiptTables(ctx, "DROP TABLE IF EXISTS %s")
}

func (m *mover) onReceiptTables(ctx context.Context, format string) error {
	for i, shard := range m.Shards {
		if m.links[i] == nil || !m.givesCopiesTo(i) {
			continue
		}
		err := m.CheckPrimary(ctx, m.links[i].writer, shard)
		if err == nil {
			err = exec(ctx, m.links[i].writer, m.use(i), schema.OwnStatement+" "+fmt.Sprintf(format, shard.Table(receiptTable)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// givesCopiesTo holds after the switch too.
func (m *mover) givesCopiesTo(shard int) bool {
	return slices.ContainsFunc(m.Tables, func(name string) bool {
		t := m.tables[name]
		return m.Switched && t.own.Holders.Has(shard) || slices.ContainsFunc(t.targets, func(p place) bool { return p.shard == shard })
	})
}

// acceptStrays writes receipts for those of a leftover's strays, evicted ones too, that meet a condition. They then count as copies.
func (m *mover) acceptStrays(ctx context.Context, l *leftover, condition string) error {
	var r receipt
	t := l.table
	add := func(cells []wire.Value) (err error) {
		r.add(cells)
		if len(r.hashes) == hashesPerReceipt*hashBytes {
			err, r = m.writeReceipt(ctx, t, l.shard, r), receipt{}
		}
		return err
	}
	reader, selected := m.links[l.shard].reader, "SELECT "+exports(t.stored)+" FROM "
	err := scan(ctx, reader, selected+m.sqlName(l.place)+" WHERE "+condition+" AND "+t.own.foreignAt(l.place), add)
	if err == nil {
		err = backend.UnlessAbsent(scan(ctx, reader, selected+m.sqlName(evictedFrom(t, l.shard))+" WHERE "+condition, add))
	}
	if err != nil {
		return err
	}
	return m.writeReceipt(ctx, t, l.shard, r)
}

var allStrays = []string{"TRUE"}

// accept is acceptStrays for the conditions that each leftover has. One that was altered directly is reported elsewhere.
func (m *mover) accept(ctx context.Context, conditionsOf func(*leftover) []string) error {
	if m.Switched || m.Positions == nil {
		return nil
	}
	if err := m.findLeftovers(ctx); err != nil {
		return err
	}
	if err := m.makeReceiptTables(ctx); err != nil {
		return err
	}
	for _, l := range m.leftovers {
		group := m.sharingReceipts(l)
		if l == group[0] && !slices.ContainsFunc(group, func(l *leftover) bool { return !slices.Equal(conditionsOf(l), allStrays) }) {
			forget := "DELETE FROM " + m.Shards[l.shard].Table(receiptTable) + " WHERE name = " + sqltext.QuoteText(l.table.own.Name())
			if err := exec(ctx, m.links[l.shard].writer, forget); err != nil { // or each copy would count twice, which slows an audit
				return err
			}
		}
		for _, condition := range conditionsOf(l) {
			if err := m.acceptStrays(ctx, l, condition); err != nil && !isLasting(err) {
				return err
			}
		}
	}
	return nil
}
