package reshard

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/wire"
)

// A new place's log can have a gap, as after a purge or a failover. So that a direct write in the gap is found all the same,
// each shard keeps a checksum of the copies that the mover has given it, which changes in the same transactions as they do.

// A checksum stands for a set of rows. Adding a row and taking it out are the same step.
type checksum uint64

// checksumPrefix starts the names of the rows of catalog.MoveTable that have one.
const checksumPrefix = "sum "

func checksumRow(t *table) string {
	return fmt.Sprintf("%s%08x", checksumPrefix, crc32.ChecksumIEEE([]byte(t.own.Name())))
}

// toggle takes the exports of a row's stored columns.
func (c *checksum) toggle(cells []wire.Value) {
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
	*c ^= checksum(hash.Sum64())
}

// visit is toggle for a scan.
func (c *checksum) visit(cells []wire.Value) error {
	c.toggle(cells)
	return nil
}

// updateChecksum toggles some rows in a shard's checksum of a table.
func (m *mover) updateChecksum(ctx context.Context, t *table, shard int, rows checksum) error {
	return exec(ctx, m.links[shard].writer, fmt.Sprintf(
		"INSERT INTO %s VALUES ('%s', '%d') ON DUPLICATE KEY UPDATE value = CAST(value AS UNSIGNED) ^ %[3]d",
		m.Shards[shard].Table(catalog.MoveTable), checksumRow(t), rows))
}

// clearChecksums deletes those of an earlier move.
func (m *mover) clearChecksums(ctx context.Context) error {
	for i, shard := range m.Shards {
		if err := exec(ctx, m.links[i].writer, "DELETE FROM "+shard.Table(catalog.MoveTable)+" WHERE name LIKE '"+checksumPrefix+"%'"); err != nil {
			return err
		}
	}
	return nil
}

// doubtChanged doubts those of some leftovers whose copies are not what the mover has made them.
func (m *mover) doubtChanged(ctx context.Context, leftovers []*leftover) error {
	for _, group := range byChecksum(leftovers) {
		difference, err := m.difference(ctx, group)
		if err != nil && !isLasting(err) {
			return err
		}
		for i := 0; (difference != 0 || err != nil) && i < len(group); i++ {
			m.Doubted[group[i].name] = "the table has been changed on the shard directly, and its binary log does not tell how"
		}
	}
	return nil
}

// acceptCopies takes all the strays that the new places have now for copies.
func (m *mover) acceptCopies(ctx context.Context) error {
	if m.Switched {
		return nil
	}
	if err := m.findLeftovers(ctx); err != nil {
		return err
	}
	for _, group := range byChecksum(m.leftovers) {
		difference, err := m.difference(ctx, group)
		if err == nil {
			err = m.updateChecksum(ctx, group[0].table, group[0].shard, difference)
		}
		if err != nil && !isLasting(err) { // a table that was altered directly is reported elsewhere
			return err
		}
	}
	return nil
}

// byChecksum groups the leftovers of each table and shard.
func byChecksum(leftovers []*leftover) (groups [][]*leftover) {
	for _, l := range leftovers {
		if i := slices.IndexFunc(groups, func(group []*leftover) bool { return group[0].table == l.table && group[0].shard == l.shard }); i >= 0 {
			groups[i] = append(groups[i], l)
		} else {
			groups = append(groups, []*leftover{l})
		}
	}
	return groups
}

// difference is zero if a group's strays have the checksum that their shard keeps. Evicted ones count too, so it reads one snapshot.
func (m *mover) difference(ctx context.Context, group []*leftover) (sum checksum, err error) {
	t, shard := group[0].table, group[0].shard
	writer := m.links[shard].writer
	defer func() { err = cmp.Or(err, exec(ctx, writer, "ROLLBACK")) }()
	if err := exec(ctx, writer, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "BEGIN"); err != nil {
		return 0, err
	}
	err = backend.EachRow(ctx, writer, "SELECT value FROM "+m.Shards[shard].Table(catalog.MoveTable)+" WHERE name = ?", []any{checksumRow(t)}, func(row []string) {
		kept, _ := strconv.ParseUint(row[0], 10, 64) // the mover wrote it
		sum = checksum(kept)
	})
	for i := 0; err == nil && i < len(group); i++ {
		err = m.eachStray(ctx, t, group[i].place, region{"TRUE", true}, exports(t.stored), sum.visit)
	}
	if err == nil {
		err = unlessAbsent(scan(ctx, writer, "SELECT "+exports(t.stored)+" FROM "+m.sqlName(evictedFrom(t, shard)), sum.visit))
	}
	return sum, err
}
