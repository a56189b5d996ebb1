package test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

const forumTables = `posts: {key: id, algorithm: mod}
	authors: {key: id, algorithm: mod, lookups: [nick]}
	votes: {key: post, algorithm: mod}
	teams: {global: true}
	pins: {shard: s1}`

// openForum makes 600 posts by 60 authors in 6 teams, with two votes for every other post. Later posts have higher ids, three to a day.
func (g *runningProxy) openForum() *twin {
	w := g.twin()
	w.same("CREATE TABLE teams (id INT PRIMARY KEY, name VARCHAR(20))",
		"CREATE TABLE authors (id INT PRIMARY KEY, team INT NOT NULL, nick VARCHAR(20) UNIQUE, kind INT, INDEX (kind))",
		"CREATE TABLE posts (id INT PRIMARY KEY, author INT NOT NULL, day INT, score INT, signed VARCHAR(20), INDEX (day), INDEX (author), INDEX (score))",
		"CREATE TABLE votes (post INT, voter INT, weight INT, PRIMARY KEY (post, voter))", "CREATE TABLE pins (post INT PRIMARY KEY)",
		"INSERT INTO teams"+valuesOfRows(6, func(i int) string { return fmt.Sprintf("%d, 'team%[1]d'", i) }),
		"INSERT INTO authors"+valuesOfRows(60, func(i int) string { return fmt.Sprintf("%d, %d, 'nick%[1]d', %[3]d", i, i%6, i%20) }),
		"INSERT INTO posts"+valuesOfRows(600, func(i int) string { return fmt.Sprintf("%d, %d, %d, %d, 'NICK%[2]d'", i, (i*7+1)%60, i/3, i%100) }),
		"INSERT INTO votes"+valuesOfRows(600, func(i int) string { return fmt.Sprintf("%d, %d, %d", i/2*2, i%60, i%7) }),
		"INSERT INTO pins VALUES (3), (4)", "ANALYZE TABLE posts, authors, votes")
	return w
}

const postsWithAuthors = "SELECT p.id, a.nick FROM posts p JOIN authors a ON a.id = p.author "

func TestJoinsCopyWhatTheAnswerNeeds(t *testing.T) {
	const latest = " ORDER BY p.day DESC, p.id DESC LIMIT 5"
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, forumTables).serve()
		w := g.openForum()
		w.same("CREATE VIEW bylines AS SELECT p.id, p.day, a.nick FROM posts p JOIN authors a ON a.id = p.author")
		for _, c := range []struct {
			most  float64
			query string
		}{
			{10, postsWithAuthors + latest},
			{30, postsWithAuthors + latest + " OFFSET 10"},
			{10, postsWithAuthors + "ORDER BY -p.id LIMIT 5"},
			{60 + 15, postsWithAuthors + "ORDER BY p.id % 4, p.id LIMIT 5 OFFSET 55"}, // all on one shard
			{10, "SELECT id, nick FROM bylines p" + latest},
			{15, postsWithAuthors + "JOIN teams t ON t.id = a.team" + latest},
			{20, "SELECT p.id, COUNT(v.voter) FROM posts p JOIN authors a ON a.id = p.author LEFT JOIN votes v ON v.voter = a.id GROUP BY p.id" + latest},
			{20, "SELECT p.id FROM posts p WHERE EXISTS (SELECT 1 FROM authors a WHERE a.id = p.author AND a.team > 0)" + latest},
			{15, "SELECT q.id, t.name FROM (SELECT p.id, a.team FROM posts p JOIN authors a ON a.id = p.author" + latest + ") q JOIN teams t ON t.id = q.team"},
			{60, postsWithAuthors + "WHERE a.kind % 20 = 3" + latest}, // the first batch falls short
			{20, postsWithAuthors + "WHERE a.kind < 0" + latest},
			{10, "SELECT COUNT(*) FROM (SELECT * FROM bylines LIMIT 5) q"},
			{10, postsWithAuthors + "ORDER BY p.score IS NULL, p.score DESC, p.id LIMIT 5"},
			{5 + 50, "SELECT p.id FROM posts p LEFT JOIN authors a ON a.id = p.author WHERE a.team = 1 ORDER BY a.nick, p.id LIMIT 5"},
			{1 + 10, "SELECT p.id FROM posts p LEFT JOIN authors a ON a.id = p.author WHERE a.id = 1"},
			{20 + 5 + 5, "SELECT nick FROM posts p JOIN (SELECT id FROM posts ORDER BY id DESC LIMIT 5) l USING (id) JOIN authors a ON a.id = p.author"},
			{4 + 4, "SELECT score FROM posts WHERE id = (SELECT MAX(id) FROM posts)"},
			{6 + 6, "SELECT score FROM posts WHERE id IN (SELECT MAX(id) FROM posts WHERE author < 6 GROUP BY author)"},

			// The shards' counts say which side is the smaller.
			{12, postsWithAuthors + "WHERE p.score >= 99 AND a.kind >= 0"},
			{33, postsWithAuthors + "WHERE p.score >= 0 AND a.kind >= 19"},

			{12, "SELECT p.id FROM posts p, authors a WHERE a.id = p.author AND a.kind = 4 AND p.score < 2 OR a.kind = 3 AND a.id = p.author AND p.score > 98"},
			{60 + 60, "SELECT a.id, COUNT(p.id), COUNT(*), SUM(p.score) FROM authors a LEFT JOIN posts p ON p.author = a.id GROUP BY a.id"},
			{30 + 60, "SELECT a.team, AVG(v.weight * p.score) FROM votes v JOIN posts p ON p.id = v.post JOIN authors a ON a.id = p.author GROUP BY 1"},
			{43 + 30, postsWithAuthors + "WHERE p.id IN (SELECT post FROM votes GROUP BY post HAVING SUM(weight) > 10)"},
			{10, postsWithAuthors + "WHERE NOT EXISTS (SELECT 1 FROM votes WHERE post = p.id) AND p.day < 3"},
			{4, "SELECT p.id FROM posts p JOIN (authors a) ON a.id = p.author JOIN (pins) ON pins.post = p.id WHERE p.id = 4"},
		} {
			before := g.metric("gathered_rows_total")
			equal(t, w.check(c.query, strings.HasSuffix(c.query, "LIMIT 5"), nil), true)
			if moved := g.metric("gathered_rows_total") - before; moved > c.most {
				t.Errorf("%s copied %v rows; want at most %v", c.query, moved, c.most)
			}
		}
		w.same("SELECT COUNT(*) FROM pins JOIN (bylines q) ON q.id = pins.post")
	})
}

func TestPagesOfAJoinFitTogetherThroughTies(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, forumTables).serve()
		g.openForum()
		app := g.connect()
		for _, order := range []string{"ORDER BY p.day DESC", "ORDER BY p.score % 2", ""} {
			var ids []string
			for offset := 0; offset < 600; offset += 70 {
				ids = append(ids, strings.Split(app.text("SELECT p.id FROM posts p JOIN authors a ON a.id = p.author "+order+" LIMIT 70 OFFSET ?", offset), "; ")...)
			}
			slices.Sort(ids)
			equal(t, [2]int{len(ids), len(slices.Compact(ids))}, [2]int{600, 600})
		}
	})
}

func TestALookupJoinNeedsOnlyTheShardsOfItsRows(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		spare := s.spare(t)
		g := s.cluster(t, forumTables, s.servers[0], s.servers[1], spare).serve()
		g.openForum()
		app := g.connect()
		const byNick = "SELECT a.id FROM posts p JOIN authors a ON a.nick = p.signed WHERE p.id = "
		var reachable []int // posts on s0 by authors on s1, whose entries are not on s2
		for id := 0; id < 60; id += 3 {
			if !strings.Contains(app.text(fmt.Sprintf("EXPLAIN ROUTE SELECT 1 FROM authors WHERE nick = 'nick%d'", (id*7+1)%60)), " s2 ") {
				reachable = append(reachable, id)
			}
		}
		spare.Kill()
		for _, isolation := range []string{"", "REPEATABLE READ", "READ COMMITTED"} {
			if isolation != "" {
				app.exec("SET SESSION TRANSACTION ISOLATION LEVEL "+isolation, "BEGIN")
			}
			app.expect("3 nick22", postsWithAuthors+"WHERE p.id = 3")
			app.expect("team4", "SELECT t.name FROM posts p JOIN authors a ON a.id = p.author JOIN teams t ON t.id = a.team WHERE p.id = 3")
			app.expect("3 nick22", postsWithAuthors+"JOIN pins ON pins.post = p.id WHERE pins.post = 3")
			app.expect("", postsWithAuthors+"WHERE p.id = 900")
			app.expect(fmt.Sprint((reachable[0]*7+1)%60), fmt.Sprint(byNick, reachable[0]))
			if _, err := app.tryText(postsWithAuthors + "WHERE p.id = 1"); err == nil {
				t.Errorf("%s: a join was answered without the shard of its second row", isolation)
			}
			app.exec("ROLLBACK")
		}
	})
}

// A commit changes both rows after the first has been read, and before the second's shard has a snapshot.
func TestALookupJoinSeesNoHalfCommit(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		cluster := s.cluster(t, bankTable, s.servers...).openBank()
		writer := cluster.serve().connect()
		g, n := cluster.serveThrough()
		c := g.connect()
		const sum = "SELECT a.balance + b.balance FROM t a JOIN t b ON b.id = a.link WHERE a.id = 0"
		c.exec("ALTER TABLE t ADD link INT NOT NULL DEFAULT 1")
		for _, opening := range [][]string{nil, {"BEGIN"}, {committedReads, "BEGIN"}} {
			var once sync.Once
			isMet := false
			c.exec(opening...)
			n.watch(func(sql string) {
				if strings.Contains(sql, "FROM `t`  AS `a`") {
					once.Do(func() { n.lay(&trap{after: true, spring: func(*link) { writer.transfer("0", "1"); isMet = true }}) })
				}
			})
			c.expect("200", sum)
			n.watch(nil)
			n.do(func() { equal(t, isMet, true) })
			c.exec("COMMIT")
		}
	})
}

func TestKeptCopiesShowNoEarlierRows(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, forumTables).serve().openForum()
		for id := range 3 {
			w.alike(fmt.Sprint("SELECT p.id, (SELECT a.id FROM authors a WHERE a.kind = p.id) FROM posts p WHERE p.id = ", id), // which fails
				fmt.Sprint("SELECT p.id, (SELECT a.id FROM authors a WHERE a.kind = p.id) FROM posts p WHERE p.id = ", 30+id),
				fmt.Sprint(postsWithAuthors+"WHERE p.score < ", id), fmt.Sprint(postsWithAuthors+"WHERE p.score < ", 100*id))
			w.alikeWith(postsWithAuthors+"WHERE p.score < ? AND a.id <> p.id + ?", id, id)
		}
		for n := range 80 { // more shapes than a workbench keeps
			w.same(fmt.Sprintf("SELECT 1 FROM %s posts p JOIN authors a ON a.id = p.author WHERE p.id = 1", strings.Repeat("(SELECT 1) x JOIN ", n%2)) +
				strings.Repeat(" AND EXISTS (SELECT 1 FROM pins WHERE post > 3)", n/2))
		}
		w.same(postsWithAuthors + "WHERE p.score < 1")
	})
}

func TestCopiesHaveTheIndexesThatAJoinNeeds(t *testing.T) {
	const rows = 2000
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spare(t)
		app := s.cluster(t, "l: {key: id, algorithm: mod}\nr: {key: id, algorithm: mod}", server, server).serve().connect()
		for _, table := range []string{"l", "r"} {
			app.exec("CREATE TABLE "+table+" (id INT PRIMARY KEY, a INT, b INT, c INT, at INT, INDEX (a, b, c), INDEX (at))",
				"INSERT INTO "+table+valuesOfRows(rows, func(i int) string { return fmt.Sprintf("%d, %d, %d, %d, %[1]d", i, i%2, i/2%2, i/4) }))
		}
		operator := root(t, server)
		reads := func() (sum int) {
			for _, row := range strings.Split(operator.text("SHOW GLOBAL STATUS WHERE Variable_name IN ('Handler_read_next', 'Handler_read_prev', 'Handler_read_rnd_next')"), "; ") {
				n, err := strconv.Atoi(strings.Fields(row)[1])
				must(t, err)
				sum += n
			}
			return sum
		}
		for _, query := range []string{
			"SELECT COUNT(*) FROM l WHERE at >= (SELECT SUM(r.at) FROM r WHERE r.a = l.a AND r.b = l.b AND r.c = l.c)",
			"SELECT COUNT(l.id + r.id) FROM l JOIN r ON r.b = l.b AND r.c = l.c AND r.a = l.a",
			"SELECT COUNT(l.id + r.id) FROM l JOIN r ON r.at = l.c * 4",
			"SELECT COUNT(l.id + r.id) FROM l JOIN r ON r.at <=> l.c",
			"SELECT COUNT(*) FROM l WHERE 1 = (SELECT COUNT(r.id + l.id) FROM r WHERE r.at <=> l.c)",
			"SELECT COUNT(l.id + r.id) FROM l JOIN r ON r.at BETWEEN l.c AND l.c",
			"SELECT COUNT(l.id + r.id + m.id) FROM l JOIN r ON r.a = l.a JOIN l m ON m.at = l.at AND m.at = r.at",
		} {
			before := reads()
			app.expect(fmt.Sprint(rows), query)
			if read := reads() - before; read > 50*rows {
				t.Errorf("%s read %d rows for %d", query, read, rows)
			}
		}
	})
}

func TestWhatAGatherMustNotLeaveToTheShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		w := s.cluster(t, forumTables).serve().openForum()
		w.same("SET sql_mode = ''", "ALTER TABLE authors ADD born DATE NOT NULL DEFAULT '0000-00-00'", "ALTER TABLE posts ADD mood ENUM('b', 'a')",
			"UPDATE posts SET mood = 1 + id DIV 500", "ALTER TABLE posts ADD FULLTEXT (signed)", "UPDATE posts SET signed = 'apple' WHERE id IN (62, 123)",
			"ALTER TABLE posts ADD price DECIMAL(4, 2)", "ALTER TABLE authors ADD price DECIMAL(4, 2)", "UPDATE posts SET price = id / 10 WHERE id > 5")
		const apple = " MATCH (signed) AGAINST ('apple' IN BOOLEAN MODE)"
		for _, query := range []string{
			"SELECT p.id, a.id FROM posts p LEFT JOIN authors a ON a.id = p.author AND a.born IS NULL WHERE p.id < 3 ORDER BY 1",
			"SELECT p.id, a.id FROM posts p LEFT JOIN authors a ON a.id = p.author AND NOT (a.born IS NULL) WHERE p.id < 3 ORDER BY 1",
			"SELECT p.id FROM posts p LEFT JOIN authors a ON a.id = p.author ORDER BY CAST(p.score AS FLOAT), CONCAT(p.mood) LIMIT 1",
			"SELECT SUM(CAST(p.score AS UNSIGNED) - 1) FROM authors a JOIN posts p ON a.id = p.author WHERE p.score > a.kind",
			"SELECT SUM(p.score) + SUM(score) FROM posts p JOIN posts q USING (score) JOIN authors a ON a.id = p.author WHERE q.id = p.id",
			"SELECT COUNT(q.id + t.id) FROM (SELECT p.id FROM posts p JOIN posts o ON o.day = p.day AND o.id + p.id > 2 " +
				"GROUP BY p.id ORDER BY p.id LIMIT 300) q JOIN teams t", // whose first batch falls short by one row
			"SELECT COUNT(p.id + a.id) FROM authors a LEFT JOIN posts p ON p.price = a.price AND p.price <=> a.price",
			"SELECT DISTINCT a.id FROM authors a LEFT JOIN posts p ON a.id = p.author WHERE" + apple + " ORDER BY 1",
			postsWithAuthors + "WHERE a.kind = 19 OR" + apple + " ORDER BY p.id LIMIT 9",
			postsWithAuthors + "WHERE NOT EXISTS (SELECT 1 FROM teams t WHERE t.id = p.score) AND NOT EXISTS (SELECT 1 FROM teams t WHERE t.id = a.kind) ORDER BY 1",
		} {
			equal(t, w.check(query, true, nil), true)
		}
	})
}
