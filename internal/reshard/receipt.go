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

// hashOf hashes the exports of a row's stored columns.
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

// receipts writes and reads the receipts on the shards.
type receipts struct{ *journal }

func (rc *receipts) writeReceipt(ctx context.Context, t *table, shard int, r receipt) error {
	for hashes := range slices.Chunk(r.hashes, hashesPerReceipt*hashBytes) {
		rc.mark.Number++
		if err := exec(ctx, rc.links[shard].writer, fmt.Sprintf("INSERT INTO %s VALUES (%s, %d, %t, '%x')",
			rc.Shards[shard].Table(receiptTable), sqltext.QuoteText(t.own.Name()), rc.mark.Number, r.deleted, hashes)); err != nil {
			return err
		}
	}
	return nil
}

// eachReceipted visits the hashes in a shard's receipts for a table, the oldest first.
func (rc *receipts) eachReceipted(ctx context.Context, t *table, shard int, visit func(hash uint64, deleted bool)) error {
	query := "SELECT deleted, hashes FROM " + rc.Shards[shard].Table(receiptTable) + " WHERE name = " + sqltext.QuoteText(t.own.Name()) + " ORDER BY number"
	return backend.UnlessAbsent(scan(ctx, rc.links[shard].writer, query, func(cells []wire.Value) error {
		hashes, err := hex.AppendDecode(nil, cells[1].Data)
		for ; len(hashes) >= hashBytes; hashes = hashes[hashBytes:] {
			visit(binary.BigEndian.Uint64(hashes), string(cells[0].Data) == "1")
		}
		return err
	}))
}

// makeReceiptTables creates those that are missing.
func (rc *receipts) makeReceiptTables(ctx context.Context) error {
	return rc.onReceiptTables(ctx, "CREATE TABLE IF NOT EXISTS %s "+receiptDefinition)
}

func (rc *receipts) dropReceiptTables(ctx context.Context) error {
	return rc.onReceiptTables(ctx, "DROP TABLE IF EXISTS %s")
}

func (rc *receipts) onReceiptTables(ctx context.Context, format string) error {
	for i, shard := range rc.Shards {
		if rc.links[i] == nil || !rc.givesCopiesTo(i) {
			continue
		}
		err := rc.CheckPrimary(ctx, rc.links[i].writer, shard)
		if err == nil {
			err = exec(ctx, rc.links[i].writer, rc.use(i), schema.OwnStatement+" "+fmt.Sprintf(format, shard.Table(receiptTable)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// givesCopiesTo reports whether a shard gets copies or, after the switch, may have got some.
func (rc *receipts) givesCopiesTo(shard int) bool {
	return slices.ContainsFunc(rc.Tables, func(name string) bool {
		t := rc.tables[name]
		return rc.Switched && t.own.Holders.Has(shard) || slices.ContainsFunc(t.targets, func(p place) bool { return p.shard == shard })
	})
}

// acceptStrays writes receipts for those of a leftover's strays, evicted ones too, that meet a condition. They then count as copies.
func (rc *receipts) acceptStrays(ctx context.Context, l *leftover, condition string) error {
	var r receipt
	t := l.table
	add := func(cells []wire.Value) (err error) {
		r.add(cells)
		if len(r.hashes) == hashesPerReceipt*hashBytes {
			err, r = rc.writeReceipt(ctx, t, l.shard, r), receipt{}
		}
		return err
	}
	reader, selected := rc.links[l.shard].reader, "SELECT "+exports(t.stored)+" FROM "
	err := scan(ctx, reader, selected+rc.sqlName(l.place)+" WHERE "+condition+" AND "+t.own.foreignAt(l.place), add)
	if err == nil {
		err = backend.UnlessAbsent(scan(ctx, reader, selected+rc.sqlName(evictedFrom(t, l.shard))+" WHERE "+condition, add))
	}
	if err != nil {
		return err
	}
	return rc.writeReceipt(ctx, t, l.shard, r)
}

var allStrays = []string{"TRUE"}

// accept is acceptStrays for the conditions that each leftover has. One that was altered directly is reported elsewhere.
func (rc *receipts) accept(ctx context.Context, conditionsOf func(*leftover) []string) error {
	if rc.Switched || rc.Positions == nil {
		return nil
	}
	if err := rc.findLeftovers(ctx); err != nil {
		return err
	}
	if err := rc.makeReceiptTables(ctx); err != nil {
		return err
	}
	for _, l := range rc.leftovers {
		group := rc.sharingReceipts(l)
		if l == group[0] && !slices.ContainsFunc(group, func(l *leftover) bool { return !slices.Equal(conditionsOf(l), allStrays) }) {
			forget := "DELETE FROM " + rc.Shards[l.shard].Table(receiptTable) + " WHERE name = " + sqltext.QuoteText(l.table.own.Name())
			if err := exec(ctx, rc.links[l.shard].writer, forget); err != nil { // or each copy would count twice, which slows an audit
				return err
			}
		}
		for _, condition := range conditionsOf(l) {
			if err := rc.acceptStrays(ctx, l, condition); err != nil && !isLasting(err) {
				return err
			}
		}
	}
	return nil
}
