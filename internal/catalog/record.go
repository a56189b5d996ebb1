package catalog

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/schema"
	"shardgate/internal/sequence"
	"shardgate/internal/sqltext"
)

// format is the version of all the _shardgate_ tables. docs/placement.md describes them.
const format = 3

const decisionFormatColumn = "format TINYINT NOT NULL DEFAULT 2"

// The proxy's tables that other packages use.
const (
	DecisionTable  = schema.OwnPrefix + "decisions"
	LockTable      = schema.OwnPrefix + "locks"
	HeartbeatTable = schema.OwnPrefix + "heartbeats"
	WaitTable      = schema.OwnPrefix + "waits"
	MoveTable      = schema.OwnPrefix + "move"
	IntentTable    = schema.OwnPrefix + "intents"
)

var ownTables = map[string]string{
	backend.RecordTable: `(
		id        TINYINT NOT NULL PRIMARY KEY,
		format    INT NOT NULL,
		cluster   VARBINARY(16) NOT NULL,
		shard     VARBINARY(64) NOT NULL,
		epoch     BIGINT NOT NULL,
		revision  BIGINT NOT NULL,
		placement LONGBLOB NOT NULL,
		gate      BIGINT NOT NULL DEFAULT 0 COMMENT 'below 0 while proxies drain, above 0 while they are shut out')`,
	DecisionTable: `(
		gtrid      VARBINARY(64) NOT NULL PRIMARY KEY,
		committed  BOOLEAN NOT NULL,
		branches   BLOB NOT NULL,
		decided_at DATETIME(6) NOT NULL COMMENT 'UTC',
		` + decisionFormatColumn + `)`,
	LockTable: `(name VARBINARY(256) NOT NULL PRIMARY KEY)`,
	HeartbeatTable: `(
		proxy      VARBINARY(32) NOT NULL PRIMARY KEY,
		sent       BIGINT NOT NULL COMMENT 'nanoseconds since the proxy started',
		written_at DATETIME NOT NULL COMMENT 'UTC')`,
	WaitTable: `(
		name        VARBINARY(64) NOT NULL PRIMARY KEY,
		connections BLOB NOT NULL)`,
	MoveTable: `(
		name  VARBINARY(16) NOT NULL PRIMARY KEY,
		value LONGBLOB NOT NULL)`,
	IntentTable: `(
		name   VARBINARY(256) NOT NULL,
		maker  VARBINARY(32) NOT NULL,
		intent LONGBLOB NULL COMMENT 'JSON; NULL for the notice that a change is coming',
		PRIMARY KEY (name, maker))`,
	schema.EntryTable: `(
		name VARBINARY(64) NOT NULL PRIMARY KEY,
		value BLOB NOT NULL,
		holders MEDIUMBLOB NULL COMMENT 'NULL for too many',
		stamp BIGINT NOT NULL)`,
	marks.Table:           marks.Definition,
	sequence.Table:        sequence.Definition,
	sequence.PendingTable: sequence.PendingDefinition,
}

// A record is what every shard stores about its cluster.
type record struct {
	Format   int    `json:"-"` // of the shard that it was read from
	Cluster  string `json:"-"`
	Epoch    int64  `json:"-"` // rises when rows move
	Revision int64  `json:"-"` // rises with every change, also of the schema

	layout
	Numbered int   `json:"numbered"` // how many shards it has had
	Move     *move `json:"move,omitempty"`

	Generation int64                  `json:"generation,omitempty"` // rises when writers get new duties; see fence.go
	Fenced     int64                  `json:"fenced,omitempty"`     // the latest generation that all writes are known to have
	Builds     map[string]buildRecord `json:"builds,omitempty"`     // by Build.Key
	Indexed    bool                   `json:"indexed,omitempty"`    // it has had an index, so there may be entries
	Pending    []pendingKey           `json:"pending,omitempty"`
	Retiring   []retiringRule         `json:"retiring,omitempty"`
	LeftOut    LeftOut                `json:"left_out,omitempty"`
	Existing   []string               `json:"existing,omitempty"` // the sharded tables that a proxy has seen
}

// A layout says where all rows are.
type layout struct {
	Shards  []member             `json:"shards"`  // in the order of joining; the first is the home shard
	Tables  map[string]placement `json:"tables"`  // by name in lower case
	Entries location             `json:"entries"` // of schema.EntryTable
}

type member struct {
	Name    string `json:"name"`
	Number  int    `json:"number"`
	Pending bool   `json:"pending,omitempty"` // its rows have yet to be checked, and it has no record
}

func newRecord() *record {
	return &record{Format: format, Cluster: strings.ToLower(rand.Text()[:16]), Epoch: 1, layout: layout{Tables: map[string]placement{}}}
}

func (r *record) clone() *record {
	c := *r
	c.Shards, c.Tables, c.Builds = slices.Clone(r.Shards), maps.Clone(r.Tables), maps.Clone(r.Builds)
	return &c
}

// isAfter reports whether r is the later record. The epoch comes first, as a shard that has lost commits counts its revisions anew.
func (r *record) isAfter(other *record) bool {
	return cmp.Or(cmp.Compare(r.Epoch, other.Epoch), cmp.Compare(r.Revision, other.Revision)) > 0
}

func (r *record) isSwitched() bool { return r.Move != nil && r.Move.Switched }

func (l layout) index(shard string) int {
	return slices.IndexFunc(l.Shards, func(m member) bool { return m.Name == shard })
}

// readRecord returns a backend's record and the name that it has there, or nil if it has none.
func readRecord(ctx context.Context, b *backend.Backend) (r *record, name string, err error) {
	return readRecordOn(ctx, b.Control, b)
}

// A Session is a pool of control connections, or one of them.
type Session interface {
	backend.Querier
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

func readRecordOn(ctx context.Context, on Session, b *backend.Backend) (r *record, name string, err error) {
	r = &record{}
	var body []byte
	err = on.QueryRowContext(ctx, "SELECT format, cluster, shard, "+presentEpoch+", revision, placement FROM "+b.Table(backend.RecordTable)).
		Scan(&r.Format, &r.Cluster, &name, &r.Epoch, &r.Revision, &body)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return nil, "", nil
	case backend.LacksTable(err): // which MariaDB also says of a missing database
		return nil, "", on.QueryRowContext(ctx, "SHOW CREATE DATABASE "+sqltext.QuoteName(b.Schema)).Scan(new(string), new(string))
	case err != nil:
		return nil, "", err
	case r.Format > format || r.Format < firstFormat:
		return nil, "", fault{fmt.Errorf("%s was set up by a newer shardgate: its format is %d, and this one reads %d", b, r.Format, format)}
	}
	if err := json.Unmarshal(body, r); err != nil || len(r.Shards) == 0 || r.Tables == nil {
		return nil, "", fault{fmt.Errorf("the record of %s is damaged; copy the placement column of %s from another shard", b, backend.RecordTable)}
	}
	r.placeEntries()
	return r, name, nil
}

// A fault is a contradiction between the file and the shards, as opposed to a shard being down.
type fault struct{ error }

func (f fault) Unwrap() error { return f.error }

// createOwnTables gives a shard today's tables, whichever it has.
func createOwnTables(ctx context.Context, on Session, shard *backend.Shard) error {
	for name, definition := range ownTables {
		_, err := on.ExecContext(ctx, fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s %s ENGINE=InnoDB COMMENT='shardgate'", shard.Table(name), definition))
		if err != nil {
			return err
		}
	}
	return widenDecisions(ctx, on, shard)
}

// write stores the record on a shard, unless that has a later one or has yet to be migrated.
func (r *record) write(ctx context.Context, on Session, shard *backend.Shard) error {
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	// The rows exist beforehand, because writers that wait for another's first insert can deadlock.
	for name, p := range r.Tables {
		if p.Global && shard.Name == r.Shards[schema.Home].Name {
			var found int
			if err := on.QueryRowContext(ctx, "SELECT COUNT(*) FROM "+shard.Table(LockTable)+" WHERE name = ?", name).Scan(&found); err != nil {
				return err
			}
			if found > 0 {
				continue
			}
			if _, err := on.ExecContext(ctx, "INSERT IGNORE INTO "+shard.Table(LockTable)+" VALUES (?)", name); err != nil {
				return err
			}
		}
	}
	const isLatest = "format = VALUES(format) AND (VALUES(epoch), VALUES(revision)) >= (epoch, revision)"
	_, err = on.ExecContext(ctx, "INSERT INTO "+shard.Table(backend.RecordTable)+` VALUES (1, ?, ?, ?, ?, ?, ?, 0) ON DUPLICATE KEY UPDATE
		gate = IF(`+isLatest+` AND VALUES(epoch) > epoch, 0, gate), placement = IF(`+isLatest+`, VALUES(placement), placement),
		revision = IF(`+isLatest+`, VALUES(revision), revision), epoch = IF(`+isLatest+`, VALUES(epoch), epoch)`,
		format, r.Cluster, shard.Name, r.Epoch, r.Revision, body)
	return err
}

func (r *record) tablesOn(shard string) string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(r.Tables)) {
		if p := r.Tables[name]; p.Shard == shard || slices.ContainsFunc(p.Over, func(w weighted) bool { return w.Name == shard }) {
			names = append(names, name)
		}
	}
	return cmp.Or(strings.Join(names, ", "), "any table")
}

func lockRecord(ctx context.Context, shard *backend.Shard) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	conn, err := shard.Control().Conn(ctx)
	if err != nil {
		return nil, err
	}
	release, err := lockRecordOn(ctx, conn, shard)
	if err != nil {
		backend.Discard(conn)
		return nil, err
	}
	return func() {
		release()
		_ = conn.Close()
	}, nil
}

func lockRecordOn(ctx context.Context, conn *sql.Conn, shard *backend.Shard) (unlock func(), err error) {
	name := fmt.Sprintf("shardgate:record:%.16x", sha256.Sum256([]byte(shard.Primary().Schema)))
	var granted sql.NullBool
	err = conn.QueryRowContext(ctx, "SELECT GET_LOCK(?, 30)", name).Scan(&granted)
	if err == nil && !granted.Bool {
		err = errors.New("another proxy holds it")
	}
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		defer cancel()
		_, _ = conn.ExecContext(ctx, "DO RELEASE_LOCK(?)", name) // a broken connection holds no lock
	}, err
}
