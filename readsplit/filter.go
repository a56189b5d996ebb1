package readsplit

import (
	"regexp"
	"slices"
	"strings"

	"shardgate/internal/backend"
)

// filters are what a replica leaves out of its source's changes. The heartbeats show whether that is a whole shard, but not some of its tables.
type filters struct {
	present       bool
	only, ignored []tablePattern
}

// A tablePattern is an entry of a filter on tables.
type tablePattern struct {
	database  *regexp.Regexp
	allTables bool
}

var (
	filterColumn = regexp.MustCompile(`^Replicate_(Wild_)?(Do|Ignore)_(DB|Table)$`)
	wildcards    = strings.NewReplacer(`\\_`, "_", `\\%`, "%", "_", ".", "%", ".*")
)

// note takes in a column of SHOW REPLICA STATUS.
func (f *filters) note(column, value string) {
	kind := filterColumn.FindStringSubmatch(column)
	if kind == nil || value == "" {
		return
	}
	f.present = true
	if kind[3] == "DB" {
		return
	}
	for entry := range strings.SplitSeq(value, ",") {
		database, table, _ := strings.Cut(entry, ".")
		isWild, expression := kind[1] != "", regexp.QuoteMeta(strings.ToValidUTF8(database, "_"))
		if isWild {
			expression = wildcards.Replace(expression)
		}
		pattern := tablePattern{regexp.MustCompile("(?i)^" + expression + "$"), isWild && table == "%"}
		if kind[2] == "Do" {
			f.only = append(f.only, pattern)
		} else {
			f.ignored = append(f.ignored, pattern)
		}
	}
}

// mayDropTablesOf reports whether some table of a database could be left out.
func (f *filters) mayDropTablesOf(database string) bool {
	names := func(p tablePattern) bool { return p.database.MatchString(database) }
	passesAll := func(p tablePattern) bool { return p.allTables && names(p) }
	return slices.ContainsFunc(f.ignored, names) || f.only != nil && !slices.ContainsFunc(f.only, passesAll)
}

func (m *member) isFiltered(f *filters) bool {
	return slices.ContainsFunc(m.set.shards, func(shard *backend.Shard) bool {
		return f.mayDropTablesOf(m.set.topology.shards[shard.Index].backends[m.index].Schema)
	})
}
