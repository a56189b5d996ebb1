package reshard

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
)

// The rows of catalog.MoveTable. Only the marks are on other shards than home.
const (
	desiredRow  = "wish"
	progressRow = "progress"
	markRow     = "mark"
	copiedRow   = "copied" // the mark of the last transaction that has changed the shard's copies
)

// A verb is what a pass over a table does.
type verb string

const (
	adopting  verb = "adopting"
	checking  verb = "checking"
	copying   verb = "copying"
	verifying verb = "verifying"
	removing  verb = "removing"
)

type task struct {
	Verb  verb   `json:"verb"`
	Table string `json:"table"`
}

// progress is all that a mover needs to carry on from another, and what operators see. Only the mover writes it.
type progress struct {
	MoveID     string `json:"move"`        // its id; empty if the first release wrote the progress
	PastSwitch bool   `json:"past_switch"` // the progress dates from the switch or later

	Made         bool                `json:"made"`         // the tables at the new places are the move's own
	Fingerprints map[string]string   `json:"fingerprints"` // of the tables' definitions; nil until the new tables exist
	Positions    map[string]position `json:"positions"`    // by shard; nil until a row may have been copied
	Todo         []task              `json:"todo"`
	Cursor       string              `json:"cursor"` // SQL for the rest of the first task's rows; empty for all
	Clearing     bool                `json:"clearing"`
	Ready        bool                `json:"ready"`

	Copied  map[string]int64   `json:"copied"`  // by shard, the number in its copiedRow
	Written map[string][]tuple `json:"written"` // by leftover, the strays that have been written directly
	Deleted map[string][]tuple `json:"deleted"` // by leftover, the rows that are served, though their originals have been deleted directly
	Doubted map[string]string  `json:"doubted"` // by leftover, why any of its strays may be no copy

	HasHalted bool `json:"has_halted"` // the operator has been told of direct writes

	Estimate int64          `json:"estimate"`
	Rows     map[verb]int64 `json:"rows"`
	Rate     float64        `json:"rate"`
	Note     string         `json:"note"`
	Detail   string         `json:"detail"`  // the note with its private parts, if it has any
	Halt     notice         `json:"halt"`    // why the move has stopped at rows that it must not delete
	Parting  string         `json:"parting"` // what is left to do once it has ended
	Refusal  string         `json:"refusal"` // why the last attempt at a new epoch has failed
}

func newProgress(move string) progress {
	p := progress{MoveID: move}
	p.makeMaps()
	return p
}

func parseProgress(text string) (p progress, err error) {
	err = json.Unmarshal([]byte(text), &p)
	p.makeMaps()
	return p, err
}

func (p *progress) makeMaps() {
	p.Rows, p.Copied = orEmpty(p.Rows), orEmpty(p.Copied)
	p.Written, p.Deleted, p.Doubted = orEmpty(p.Written), orEmpty(p.Deleted), orEmpty(p.Doubted)
}

func orEmpty[K comparable, V any](m map[K]V) map[K]V {
	if m == nil {
		return map[K]V{}
	}
	return m
}

// doubt has a table verified from its start, unless that is to come anyway.
func (p *progress) doubt(table string) {
	waiting, again := p.Todo, task{verifying, table}
	if p.Cursor != "" {
		waiting = waiting[1:]
	}
	p.Ready = false
	if !slices.Contains(waiting, again) {
		p.Todo = append(p.Todo, again)
	}
}

// readState returns the empty desired state if the database has had no move.
func readState(ctx context.Context, on catalog.Session, home *backend.Shard) (w desiredState, p progress, err error) {
	var damage error
	err = backend.EachRow(ctx, on, "SELECT name, value FROM "+home.Table(catalog.MoveTable), nil, func(row []string) {
		switch row[0] {
		case desiredRow:
			w = desiredState(row[1])
		case progressRow:
			p, damage = parseProgress(row[1])
		}
	})
	p.makeMaps()
	return w, p, cmp.Or(err, damage)
}

// writeRow fails on a server that has been made read-only, which would not stop an account with SUPER.
func writeRow(ctx context.Context, on catalog.Session, b *backend.Backend, name string, value []byte) error {
	_, err := on.ExecContext(ctx, "INSERT INTO "+b.Table(catalog.MoveTable)+
		" VALUES (IF("+backend.Writable+", ?, NULL), ?) ON DUPLICATE KEY UPDATE value = VALUES(value)", name, value)
	if backend.ErrorNumber(err) == mysql.ER_BAD_NULL_ERROR {
		return fmt.Errorf("%s: %w", b, catalog.ErrDemoted)
	}
	return err
}

func (p *progress) write(ctx context.Context, on catalog.Session, home *backend.Shard) error {
	body, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return writeRow(ctx, on, home.Primary(), progressRow, body)
}

// writeNote stores why no mover is at work. It also clears the rate and the readiness, as the copies may fall behind.
func writeNote(ctx context.Context, on catalog.Session, home *backend.Shard, note notice) error {
	_, err := on.ExecContext(ctx, "UPDATE "+home.Table(catalog.MoveTable)+
		" SET value = JSON_SET(CONVERT(value USING utf8mb4), '$.note', ?, '$.detail', ?, '$.rate', 0, '$.ready', FALSE) WHERE name = ? AND "+backend.Writable,
		note.Public, note.Full, progressRow)
	return err
}

func (p *progress) pause() time.Duration {
	if len(p.Todo) > 0 && p.Note == "" {
		return 0
	}
	return idleInterval
}

// positionOf returns the zero position unless the link's shards agree on one.
func (p *progress) positionOf(l *link) (agreed position) {
	for _, b := range l.backends {
		if at, ok := p.Positions[b.Shard.Name]; ok && agreed != (position{}) && at != agreed {
			return position{}
		} else if ok {
			agreed = at
		}
	}
	return agreed
}

func (p *progress) setPosition(l *link, at position) {
	p.Positions = orEmpty(p.Positions)
	for _, b := range l.backends {
		p.Positions[b.Shard.Name] = at
	}
}

func (p *progress) setPositions(positions map[*link]position) {
	for l, at := range positions {
		p.setPosition(l, at)
	}
}
