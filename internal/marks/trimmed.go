package marks

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"shardgate/internal/schema"
)

// maxTrimmedBytes is what a BLOB holds. Past it, the tables of each shard count as one.
const maxTrimmedBytes = 1<<16 - 1

// Trimmed is what is remembered of the rows that have been deleted from a shard's log: for each
// table of each shard, the number of the last that wrote it. The folded row has it in its writes.
type Trimmed map[Peer]map[string]int64

// Add takes a commit whose row is being deleted.
func (t Trimmed) Add(c Commit) {
	for peer, footprint := range c.Writes {
		for _, touch := range footprint {
			t.raise(peer, touch.Table, c.Number)
		}
	}
}

func (t Trimmed) raise(peer Peer, table string, number int64) {
	if t[peer] == nil {
		t[peer] = map[string]int64{}
	}
	t[peer][table] = max(t[peer][table], number)
}

// Since returns the tables of a shard that the commits from some number on have written.
func (t Trimmed) Since(number int64, on Peer) (tables Footprint) {
	for _, table := range slices.Sorted(maps.Keys(t[on])) {
		if t[on][table] >= number {
			tables = append(tables, Touch{Table: table, Changes: schema.AnyChange})
		}
	}
	return tables
}

// Text returns it as a shard stores it, such as " 0,accounts/5f3a 1,accounts/5f3a".
func (t Trimmed) Text(on Peer) string {
	text := t.exactText(on)
	if len(text) <= maxTrimmedBytes {
		return text
	}
	coarse := Trimmed{}
	for peer, tables := range t {
		for _, number := range tables {
			coarse.raise(peer, "", number)
		}
	}
	return coarse.exactText(on)
}

func (t Trimmed) exactText(on Peer) string {
	var text []byte
	for _, peer := range slices.SortedFunc(maps.Keys(t), comparePeers) {
		text = peer.append(append(text, ' '), on)
		for _, table := range slices.Sorted(maps.Keys(t[peer])) {
			text = append(append(text, ','), url.QueryEscape(table)...)
			text = strconv.AppendInt(append(text, '/'), t[peer][table], 16)
		}
	}
	return string(text)
}

// ParseTrimmed is the reverse of Text.
func ParseTrimmed(text string, on Peer) (Trimmed, error) {
	t := Trimmed{}
	for field := range strings.FieldsSeq(text) {
		name, tables, _ := strings.Cut(field, ",")
		peer, err := parsePeer(name, on)
		if err != nil {
			return nil, err
		}
		for entry := range strings.SplitSeq(tables, ",") {
			escaped, digits, _ := strings.Cut(entry, "/")
			table, errTable := url.QueryUnescape(escaped)
			number, errNumber := strconv.ParseInt(digits, 16, 64)
			if errTable != nil || errNumber != nil {
				return nil, ErrDamaged
			}
			t.raise(peer, table, number)
		}
	}
	return t, nil
}

// Floor returns a number that no commit of a gap is below. h is the shard that is behind.
func (h *Heads) Floor(gap Gap) int64 {
	head := h.Lanes[gap.Lane]
	if head.Counts()[gap.Ahead] == 0 { // such a head may come from levelling, with a number from another peer's gap
		return h.Folded.Latest
	}
	return head.Latest + 1
}
