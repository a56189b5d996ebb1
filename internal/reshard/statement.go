package reshard

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

var xaStatement = regexp.MustCompile(`^XA (START|END|COMMIT|ROLLBACK) X'(\w*)',X'(\w*)'`)

// noteStatement takes an event that the log has as text. Which rows that has changed, it does not tell.
func (f *follower) noteStatement(database string, text []byte) {
	if match := xaStatement.FindSubmatch(text); match != nil {
		f.noteXA(string(match[1]), strings.ToLower(string(match[2])+string(match[3])))
		return
	}
	if bytes.HasPrefix(text, []byte(schema.OwnStatement)) {
		return
	}
	var s sqltext.Statement
	if err := s.Read(text, sqltext.Dialect{}); err != nil {
		if f.mayConcern(database, text) {
			f.suspectAll()
		}
		return
	}
	if s.Is(0, "ANALYZE", "OPTIMIZE", "SAVEPOINT", "ROLLBACK") {
		return
	}
	for i := range s.Tokens {
		in, start := database, i
		if s.Is(i-1, ".") {
			in, start = s.Name(i-2), i-2
		}
		if !s.IsName(i) {
			continue
		}
		switch w := f.watches[watchKey(in, s.Name(i))]; {
		case w == nil:
		case s.Is(0, "INSERT", "REPLACE", "UPDATE", "WITH", "SET"): // the name may be a view's
			f.suspectAll()
			w.doubtIfUnused(f.current)
		case s.Is(0, "DELETE", "TRUNCATE"):
			f.suspects = true
			w.doubtDeletes(f.current)
		case s.Is(start-1, "TABLE", "EXISTS", "TO"): // DDL can put other rows under the name
			f.suspects = true
			w.doubtStrays(f.current)
		default:
			f.suspects = true
		}
	}
}

// mayConcern reports whether a statement that cannot be taken apart may name a table of the link's shards.
func (l *link) mayConcern(database string, text []byte) bool {
	return slices.ContainsFunc(l.backends, func(b *backend.Backend) bool {
		return strings.EqualFold(database, b.Schema) || bytes.Contains(bytes.ToLower(text), []byte(strings.ToLower(b.Schema)))
	})
}

func (f *follower) noteXA(verb, xid string) {
	switch {
	case verb == "END" && len(f.current) > 0:
		f.branch = &xaBranch{xid: xid, changes: f.current, start: f.at, seen: time.Now()}
		f.branches, f.current = append(f.branches, f.branch), changes{}
	case verb == "COMMIT" || verb == "ROLLBACK":
		for _, b := range f.branches {
			b.finished = b.finished || b.xid == xid
		}
	}
}
