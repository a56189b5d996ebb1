package marks

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"shardgate/internal/sqltext"
)

// maxWritesBytes bounds a row of the log. A commit that would pass it leaves out its keys, and then its tables.
const maxWritesBytes = 4 << 10

// Writes is what a commit has written on each of its shards.
type Writes map[Peer]Footprint

// Text returns the writes as a shard stores them, such as " 0,accounts/2b/40 1,accounts/2c/40".
func (w Writes) Text(on Peer) string {
	var text []byte
	exact, none := func(f Footprint) Footprint { return f }, func(Footprint) Footprint { return Everything() }
	for _, detail := range [...]func(Footprint) Footprint{exact, Footprint.Tables, none} {
		text = text[:0]
		for _, peer := range slices.SortedFunc(maps.Keys(w), comparePeers) {
			text = detail(w[peer]).append(peer.append(append(text, ' '), on))
		}
		if len(text) <= maxWritesBytes {
			break
		}
	}
	return string(text)
}

// AddTables adds the whole tables that other writes have on some shards.
func (w Writes) AddTables(other Writes, on ...Peer) {
	for _, peer := range on {
		tables := w[peer]
		for _, t := range other[peer] {
			tables.Add(Touch{Table: t.Table, Changes: t.Changes})
		}
		w[peer] = tables
	}
}

// ParseWrites is the reverse of Text.
func ParseWrites(text string, on Peer) (Writes, error) {
	writes := Writes{}
	for field := range strings.FieldsSeq(text) {
		name, touches, _ := strings.Cut(field, ",")
		peer, err := parsePeer(name, on)
		if err != nil {
			return nil, err
		}
		if writes[peer], err = parseFootprint(touches); err != nil {
			return nil, err
		}
	}
	return writes, nil
}

// Commit is a row of a shard's log.
type Commit struct {
	Lane   string
	Number int64
	GTRID  string
	Counts Counts // to which it has raised the lane's, for its other shards
	Writes Writes
}

// LogColumns are those that ParseCommit takes.
const LogColumns = "lane, number, gtrid, counts, writes"

// ParseCommit reads a row of a shard's log.
func ParseCommit(row []string, on Peer) (c Commit, err error) {
	c.Lane, c.GTRID = row[0], row[2]
	if c.Number, err = strconv.ParseInt(row[1], 10, 64); err != nil {
		return c, ErrDamaged
	}
	if c.Counts, err = ParseCounts(row[3], on); err != nil {
		return c, err
	}
	c.Writes, err = ParseWrites(row[4], on)
	return c, err
}

// Size returns how many commits the gap has, or 0 if that is unknown.
func (g Gap) Size() uint64 { return g.Has - g.Had }

// Query returns the query for the gap's commits, on the shard that is ahead. If the log no longer has them all, it gives others or fewer.
func (g Gap) Query(table string) string {
	shared := append(g.Behind.append([]byte{' '}, g.Ahead), '=')
	return fmt.Sprintf("SELECT %s FROM %s FORCE INDEX (PRIMARY) WHERE kind = %s AND lane = %s AND number <= %d AND INSTR(counts, %s) ORDER BY number DESC LIMIT %d",
		LogColumns, table, LogKind, sqltext.QuoteBytes([]byte(g.Lane)), g.Latest, sqltext.QuoteBytes(shared), g.Size())
}

// Holds reports whether a commit of that query is one of the gap's.
func (g Gap) Holds(c Commit) bool { return g.Had < c.Counts[g.Behind] && c.Counts[g.Behind] <= g.Has }
