package test

import (
	"fmt"
	"testing"
)

const fullTextTables = `posts: {key: id, algorithm: mod}
	votes: {key: id, algorithm: mod}
	topics: {global: true}
	pages: {shard: s1}`

// openFullText gives each table twelve rows, with a few words that the shards have in different shares.
func (g *runningProxy) openFullText() routeChecker {
	r := g.routeChecker()
	words := []string{"apple", "apple pear", "plum", "pear pear plum", "cherry"}
	for _, table := range []string{"posts", "topics", "pages"} {
		r.same("CREATE TABLE "+table+" (id INT PRIMARY KEY, other INT, title VARCHAR(20), body TEXT, FULLTEXT (title, body))",
			"INSERT INTO "+table+valuesOfRows(12, func(i int) string { return fmt.Sprintf("%d, %d, '%s', '%s'", i, i*5%14, words[i%5], words[i%3]) }))
	}
	r.same("CREATE TABLE votes (id INT PRIMARY KEY, post INT)",
		"INSERT INTO votes"+valuesOfRows(20, func(i int) string { return fmt.Sprintf("%d, %d", i, i*3%14) }))
	return r
}

const pearsOnly = "MATCH (title, body) AGAINST ('+pear -plum' IN BOOLEAN MODE)"

func TestMatchFiltersOnTheShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		r := s.cluster(t, fullTextTables).serve().openFullText()
		r.runs(map[string]string{
			"SELECT id FROM posts WHERE " + pearsOnly + " ORDER BY id DESC LIMIT 2":                                allShards,
			"SELECT COUNT(*) FROM posts WHERE id = 2 OR NOT " + pearsOnly:                                          allShards,
			"SELECT id FROM posts WHERE id IN (1, 2, 6) AND " + pearsOnly + " > 0":                                 "s1 s2",
			"SELECT id FROM posts WHERE id = 1 AND " + pearsOnly:                                                   "s1",
			"SELECT v.id FROM votes v JOIN topics t ON t.id = post WHERE MATCH (title, body) AGAINST ('a cherry')": allShards,
		})
		const prefixed = "SELECT id FROM posts WHERE MATCH (title, body) AGAINST (CONCAT(?, '*') IN BOOLEAN MODE)"
		equal(t, r.check(prefixed, false, []any{"ch"}), true)
		mentions(t, r.app.try(prefixed, "<ch"), "1235", "operators < and ~")
		for query, reason := range map[string]string{
			"SELECT id, " + pearsOnly + " FROM posts":                                           "relevance",
			"SELECT " + pearsOnly + " FROM posts WHERE id = 1":                                  "relevance",
			"SELECT id FROM posts WHERE " + pearsOnly + " > 1":                                  "relevance",
			"SELECT id FROM posts WHERE MATCH (title, body) AGAINST ('pear')":                   "relevance",
			"SELECT id FROM posts WHERE MATCH (title, body) AGAINST ('~pear' IN BOOLEAN MODE)":  "operators < and ~",
			"SELECT id FROM posts WHERE MATCH (title, body) AGAINST (@words IN BOOLEAN MODE)":   "this expression",
			"DELETE FROM posts WHERE MATCH (title, body) AGAINST ('<pear' IN BOOLEAN MODE) > 0": "operators < and ~",
			"SELECT id FROM (SELECT * FROM posts) p WHERE " + pearsOnly:                         "which table's index",
		} {
			r.app.fails(refused, query, reason)
		}
		r.alike("DELETE FROM posts WHERE "+pearsOnly, "SELECT * FROM posts")
	})
}

func TestMatchInAGather(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		r := s.cluster(t, fullTextTables).serve().openFullText()
		const score, expanded = "MATCH (title, body) AGAINST ('pear cherry')", "MATCH (p.title, p.body) AGAINST ('cherry' WITH QUERY EXPANSION)"
		r.runs(map[string]string{
			"SELECT v.id FROM votes v JOIN posts p ON p.id = post WHERE " + pearsOnly:                                            "gather",
			"SELECT * FROM votes v JOIN posts p ON p.id = post WHERE v.id < 3 OR " + pearsOnly:                                   "gather",
			"SELECT v.id, p.id FROM votes v LEFT JOIN posts p ON p.id = post AND " + pearsOnly:                                   "gather",
			"SELECT v.id FROM votes v LEFT JOIN posts p ON p.id = post WHERE NOT " + pearsOnly:                                   "gather",
			"SELECT id FROM votes WHERE post IN (SELECT other FROM posts WHERE " + pearsOnly + ")":                               "gather",
			"SELECT other % 3, COUNT(*) + 1 FROM posts WHERE " + pearsOnly + " GROUP BY 1":                                       "gather",
			"SELECT v.id, " + score + " FROM votes v JOIN pages p ON p.id = post":                                                "gather",
			"SELECT v.id, " + score + " FROM votes v LEFT JOIN topics p ON p.id = post":                                          "gather",
			"SELECT p.*, " + expanded + " AS s FROM votes v JOIN pages p ON p.id = post WHERE " + expanded + " ORDER BY v.id":    "gather",
			"SELECT v.id FROM votes v JOIN pages p ON p.id = post WHERE " + score + " ORDER BY " + score + " DESC, v.id LIMIT 4": "gather",
			"SELECT p.id, SUM(" + score + ") > 0.5 FROM votes v JOIN topics p ON p.id = post GROUP BY p.id":                      "gather",
			"SELECT p.id, COUNT(*), " + score + " FROM votes v JOIN topics p ON p.id = post GROUP BY p.id":                       "gather",
			"SELECT COUNT(*) FROM votes v JOIN pages p ON p.id = post WHERE " + score + " > 0.2":                                 "gather",
		})
		const topPages = "SELECT p.id, v.id, " + score + " FROM pages p JOIN votes v ON p.id = post ORDER BY p.id DESC, v.id LIMIT 3"
		r.alike(topPages, "SELECT p.id, COUNT(*) FROM pages p JOIN votes v ON p.other = post WHERE v.id < 3 OR "+score+" GROUP BY p.id")
		r.app.fails(refused, "SELECT 1 FROM votes v JOIN posts p ON p.id = post WHERE MATCH (title, body) AGAINST ('<pear' IN BOOLEAN MODE)", "operators")
		r.app.fails(refused, "SELECT v.id FROM votes v JOIN posts p ON p.id = post ORDER BY "+pearsOnly, "relevance")
		r.app.fails(1191, "SELECT v.id FROM votes v JOIN pages p ON p.id = post WHERE MATCH (title) AGAINST ('pear')")
		r.alike("DELETE v FROM votes v JOIN pages p ON p.id = post WHERE "+pearsOnly, "SELECT * FROM votes",
			"INSERT INTO votes SELECT id + 100, other FROM posts WHERE "+pearsOnly, "SELECT * FROM votes",
			"UPDATE posts p JOIN votes v ON p.id = post SET other = -1 WHERE "+pearsOnly, "SELECT * FROM posts",
			"DELETE FROM posts WHERE "+pearsOnly+" ORDER BY id LIMIT 1", "SELECT * FROM posts")
	})
}

// MariaDB would crash if the proxy undid the first run of such a write, and ran it again.
func TestFullTextRowsAreWrittenOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		server := s.spare(t)
		w := s.cluster(t, "posts: {key: id, algorithm: mod, split: 3}", server, server).serve().twin()
		w.same("CREATE TABLE posts (id INT PRIMARY KEY, n INT, body TEXT, FULLTEXT (body))",
			"INSERT INTO posts"+valuesOfRows(30, func(i int) string { return fmt.Sprintf("%d, %[1]d, 'apple'", i) }), committedReads)
		for _, write := range []string{"DELETE FROM posts WHERE n % 7 = 3", "UPDATE posts SET body = 'pear' WHERE n % 5 = 1"} {
			w.same("BEGIN", write, "COMMIT", "SELECT id FROM posts WHERE MATCH (body) AGAINST ('apple' IN BOOLEAN MODE)")
		}
		w.same("DELETE FROM posts WHERE n > 25", "SELECT * FROM posts")
	})
}
