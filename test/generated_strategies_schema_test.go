package test

import (
	"fmt"
	"strings"
)

// A strategyGenerator makes a schema and queries that are aimed at the ways of moving fewer rows, which a worldGenerator seldom hits.
// Its tables are long enough for a page to need several batches. They and its views all have the same columns:
//
//	id, u     unique, though not always by a key; u is "c" and the id
//	r, ur     point to an id and a u, often to none
//	k         the shard key of the tables that are co-located
//	a, d, t   numbers and a time, with ties and NULLs
//	s         text, of which some values differ only where a collation may not care
//	x         one of the oddColumns
//	words     for MATCH
type strategyGenerator struct {
	generator
	isLoose  bool            // ONLY_FULL_GROUP_BY is off
	needsKey map[string]bool // the tables whose k is in the primary key
	aliases  int
	lastID   int
}

const (
	shortRows = 60 // about as many as r has values
	keyValues = 20
)

var (
	// The first two are long. All are sharded but the last two.
	strategyTables = []string{"long_k", "long_id", "by_k", "by_id", "by_other", "everywhere", "whole"}
	searchedTables = []string{"by_id", "whole"}
)

func (g *strategyGenerator) rules(split string) string {
	byK := split + "key: k, algorithm: " + g.pick("mod", "hash", "range, ranges: [{below: 4, shard: s2}, {below: 11, shard: s0}, {shard: s1}]")
	return fmt.Sprintf(`long_k: {%s, lookups: [id]}
		by_k: {%[1]s, lookups: [%s]}
		long_id: {%skey: id, algorithm: %s}
		by_id: {key: id, algorithm: hash}
		by_other: {%skey: %s, algorithm: hash}
		everywhere: {global: true}
		whole: {shard: %s}`,
		byK, g.pick("r", "id, r", "[k, a]"), g.pick("", split), g.pick("mod", "hash"), g.pick("", split), g.pick("r", "u", "a"), g.pick("s0", "s1"))
}

func (g *strategyGenerator) schema() (statements []string) {
	g.needsKey = map[string]bool{}
	usual := g.pick("", "COLLATE utf8mb4_general_ci") // no server compares the two with each other
	collation := func() string { return g.pick(usual, usual, usual, "COLLATE utf8mb4_bin", "CHARSET latin1") }
	for i, name := range strategyTables {
		odd := oddColumns[g.IntN(len(oddColumns))]
		keys := g.pick("", ", PRIMARY KEY (id)", ", PRIMARY KEY (id)", ", PRIMARY KEY (id), UNIQUE (u)", ", UNIQUE (id), UNIQUE (u)", ", PRIMARY KEY (k, id)")
		numbering := ""
		if strings.Contains(keys, "KEY (id)") {
			numbering = g.pick("", "AUTO_INCREMENT")
		}
		g.needsKey[name] = strings.Contains(keys, "(k, id)")
		keys += g.pick("", ", INDEX (r)") + g.pick("", ", INDEX (k, a)") + g.pick("", ", INDEX (t)", ", INDEX (a, d)", ", INDEX (s)")
		if name == searchedTables[0] || name == searchedTables[1] {
			keys += ", FULLTEXT (words)"
		}
		statements = append(statements, fmt.Sprintf(`CREATE TABLE %s (id INT NOT NULL %s, u VARCHAR(8) %s NOT NULL, r %s, ur VARCHAR(8) %s, k INT,
			a INT, d DECIMAL(8, 2), t DATETIME(1), s VARCHAR(8) %s, words VARCHAR(40), x %s%s)`,
			name, numbering, collation(), g.pick("INT", "INT", "BIGINT UNSIGNED"), collation(), collation(), odd[0], keys))
		count := shortRows/2 + g.IntN(shortRows/2)
		if i < 2 {
			count = 200 + g.IntN(200)
		}
		var rows []string
		for _, id := range g.Perm(count + count/10)[:count] {
			rows = append(rows, g.row(name, id+1, g.pick(odd[1:]...)))
		}
		statements = append(statements, "INSERT INTO "+name+" VALUES "+strings.Join(rows, ", "))
	}
	g.lastID = 1000
	return append(statements, "CREATE VIEW filtered AS SELECT * FROM long_k WHERE a <> 3 OR d > 1",
		"CREATE VIEW combined AS SELECT l.id, l.u, p.r, l.ur, l.k, p.a, l.d, l.t, l.s, l.words, l.x FROM long_id l"+
			g.pick(" JOIN", " LEFT JOIN")+" by_k p ON p.id = l.r")
}

func (g *strategyGenerator) row(table string, id int, odd string) string {
	word := func() string { return g.pick("apple", "brick", "cloud", "delta", "eagle") }
	cells := []string{
		fmt.Sprint(id), fmt.Sprintf("'c%d'", id), fmt.Sprint(g.IntN(shortRows)), fmt.Sprintf("'%s%d'", g.pick("c", "c", "C"), g.IntN(shortRows)),
		fmt.Sprint(g.IntN(keyValues)), fmt.Sprint(g.IntN(8)), fmt.Sprintf("%d.%s", g.IntN(8)-2, g.pick("00", "25", "99")),
		fmt.Sprintf("'202%d-0%d-1%d 10:00:00.%s'", g.IntN(3), 1+g.IntN(4), g.IntN(3), g.pick("0", "5")),
		g.pick("''", "'a'", "'A'", "'ä'", "'a '", "'B'", "'b'", "'ab'", "'z'", "'Ü'"), "'" + word() + " " + word() + "'", odd,
	}
	for i := 2; i < len(cells); i++ {
		if isKey := i == 4 && g.needsKey[table]; g.IntN(12) == 0 && !isKey {
			cells[i] = "NULL"
		}
	}
	return "(" + strings.Join(cells, ", ") + ")"
}

// write returns a statement that changes some rows, or where they belong.
func (g *strategyGenerator) write() string {
	table := g.pick(strategyTables...)
	some := g.pick(fmt.Sprint(" WHERE id % 7 = ", g.IntN(7)), fmt.Sprint(" WHERE k = ", g.IntN(keyValues)))
	switch g.IntN(4) {
	case 0:
		g.lastID += 2
		return "INSERT INTO " + table + " VALUES " + g.row(table, g.lastID-1, "NULL") + ", " + g.row(table, g.lastID, "NULL")
	case 1:
		return "DELETE FROM " + table + some
	default:
		return "UPDATE " + table + " SET " + g.pick("a = 7 - a", "r = id % 50", "k = id % 9", "t = '2030-01-01', d = -d") + some
	}
}
