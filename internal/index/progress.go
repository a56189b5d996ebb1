package index

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
)

const (
	reportInterval = 500 * time.Millisecond
	reportTimeout  = 2 * time.Second
	progressPrefix = "index "
)

// progress is what a builder tells the other proxies, in a row of catalog.MoveTable. One that is done at once writes none.
type progress struct {
	Key  string `json:"key"` // of the build that is running
	Rows int64  `json:"rows"`
	Note string `json:"note"` // without any row's values

	owner   string // empty unless it is of a build
	written time.Time
}

func progressRow(owner string) string {
	return fmt.Sprintf("%s%.5x", progressPrefix, sha256.Sum256([]byte(strings.ToLower(owner))))
}

// report writes the progress if that is due.
func (s *survey) report(ctx context.Context) {
	if s.progress.owner != "" && time.Since(s.progress.written) >= reportInterval {
		s.progress.written = time.Now()
		body, _ := json.Marshal(s.progress) // it has only text and a number
		s.writeReport(ctx, "INSERT INTO %s VALUES (IF(%s, ?, NULL), ?) ON DUPLICATE KEY UPDATE value = VALUES(value)", body)
	}
}

// endReport leaves only the reason why a build has been cut short.
func (s *survey) endReport(ctx context.Context, err error) {
	if err == nil || ctx.Err() != nil {
		s.writeReport(context.WithoutCancel(ctx), "DELETE FROM %s WHERE %s AND name = ?")
		return
	}
	s.progress = progress{owner: s.progress.owner, Note: "trying again: " + err.Error()}
	s.report(ctx)
}

func (s *survey) writeReport(ctx context.Context, format string, args ...any) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	home := s.cluster.Shards[schema.Home].Primary()
	statement := fmt.Sprintf(format, home.Table(catalog.MoveTable), backend.Writable)
	_, _ = home.Leased.ExecContext(ctx, statement, append([]any{progressRow(s.progress.owner)}, args...)...) // nothing depends on it
}

// Status describes an index or a crossing foreign key.
type Status struct {
	Table, Name, Kind, Columns string
	State                      catalog.BuildState
	Rows, Estimate             int64  // that a running build has read, and has to
	Note                       string // for admins only, since it may name a row's values
}

// Statuses returns one for each index and each enforced foreign key that crosses shards.
func Statuses(ctx context.Context, c *catalog.Cluster) (all []Status, err error) {
	home, reports := c.Shards[schema.Home], map[string]progress{}
	query := "SELECT name, value FROM " + home.Table(catalog.MoveTable) + " WHERE name LIKE '" + progressPrefix + "%'"
	if err := backend.EachRow(ctx, home.Control(), query, nil, func(row []string) {
		var p progress
		_ = json.Unmarshal([]byte(row[1]), &p) // one that is damaged shows nothing
		reports[row[0]] = p
	}); err != nil {
		return nil, home.Unavailable(err)
	}
	for _, b := range c.Builds() {
		if b.Heir == nil || all == nil {
			all = append(all, statusOf(b))
		}
		s, p := &all[len(all)-1], reports[progressRow(b.Owner().Name())]
		if s.State == catalog.Ready {
			s.State, s.Note = b.State, b.Note
		}
		if b.State == catalog.Building && s.Note == "" {
			s.Note = p.Note
		}
		if b.State != catalog.Ready && p.Key == b.Key {
			s.Rows, s.Estimate = p.Rows, max(p.Rows, estimateRows(ctx, c, b.Table))
		}
	}
	return all, nil
}

func statusOf(b catalog.Build) Status {
	s := Status{Table: b.Owner().Name(), State: catalog.Ready, Kind: "foreign key"}
	if r := b.Reference; r != nil {
		s.Name, s.Columns = r.Name, strings.Join(r.Columns, ", ")
		return s
	}
	var parts []string
	for _, p := range b.Index.Parts {
		parts = append(parts, strings.ReplaceAll(p.SQL(), "`", ""))
	}
	s.Name, s.Columns = b.Index.Name, strings.Join(parts, ", ")
	switch {
	case b.Index.Pending:
		s.Kind = "new unique key"
	case b.Index.Unique:
		s.Kind = "unique key"
	default:
		s.Kind = "lookup"
	}
	return s
}

// estimateRows goes by the servers' statistics, and leaves out those that do not answer.
func estimateRows(ctx context.Context, c *catalog.Cluster, t *schema.Table) (total int64) {
	for _, site := range (source{table: t}).sites() {
		var rows int64
		shard := c.Shards[site.Shard]
		_ = shard.Control().QueryRowContext(ctx, "SELECT IFNULL(MAX(TABLE_ROWS), 0) FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?",
			shard.Primary().Schema, t.NameAt(site)).Scan(&rows)
		total += rows
	}
	return total
}
