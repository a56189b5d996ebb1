package test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const teamTables = `tasks: {key: team, algorithm: mod}
	hours: {key: team, algorithm: mod}
	stamps: {key: team, algorithm: mod, split: {tables: 2, key: task, algorithm: mod}}
	labels: {key: name, algorithm: hash}
	uses: {key: name, algorithm: hash}
	days: {key: day, algorithm: range, ranges: [{below: 2020-01-01, shard: s2}, {shard: s1}]}
	teams: {global: true}
	owners: {shard: s1}`

// A routeChecker compares answers with the oracle's, and checks how the proxy came by them.
type routeChecker struct {
	*twin
	proxy *runningProxy
	app   *client
}

func (g *runningProxy) routeChecker() routeChecker { return routeChecker{g.twin(), g, g.connect()} }

func valuesOfRows(n int, row func(int) string) string {
	all := make([]string, n)
	for i := range all {
		all[i] = "(" + row(i) + ")"
	}
	return " VALUES " + strings.Join(all, ", ")
}

// openTeams makes 60 tasks of the teams 0 to 7, and one of none. Team 7 has no hours, and team 9 has no tasks.
func (g *runningProxy) openTeams() routeChecker {
	r := g.routeChecker()
	r.same("CREATE TABLE teams (id INT PRIMARY KEY, name VARCHAR(9) COLLATE utf8mb4_general_ci, code VARCHAR(9), founded DATETIME)",
		"CREATE TABLE tasks (id INT NOT NULL, team INT, size INT, title VARCHAR(9), made DATETIME, KEY (team))",
		"CREATE TABLE hours (team INT NOT NULL, task INT NOT NULL, n INT, PRIMARY KEY (team, task))",
		"CREATE TABLE stamps (team INT NOT NULL, task INT NOT NULL)", "CREATE TABLE owners (team INT, name VARCHAR(9))",
		"CREATE TABLE labels (name VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY)",
		"CREATE TABLE uses (name VARCHAR(9) COLLATE utf8mb4_general_ci, n INT)", "CREATE TABLE days (day DATE NOT NULL)",
		"INSERT INTO teams"+valuesOfRows(10, func(i int) string { return fmt.Sprintf("%d, '%c', '0%[1]d', '2019-12-31 23:59:59'", i, 'j'-i) }),
		"INSERT INTO tasks"+valuesOfRows(60, func(i int) string {
			return fmt.Sprintf("%d, %d, %d, 't%d', '%d-0%d-%d'", i, i%8, i%7, i%11, 2020+i%2, 1+i%3, 10+i/4)
		}),
		"INSERT INTO tasks VALUES (60, NULL, 1, 'none', NULL)", "INSERT INTO hours VALUES (9, 1, 50)",
		"INSERT INTO hours"+valuesOfRows(40, func(i int) string { return fmt.Sprintf("%d, %d, %[2]d", i%7, i) }),
		"INSERT INTO stamps"+valuesOfRows(24, func(i int) string { return fmt.Sprintf("%d, %d", i%5, i) }),
		"INSERT INTO owners VALUES (5, 'a'), (2, 'b'), (NULL, 'c')", "INSERT INTO labels VALUES ('a'), ('B'), ('c'), ('d'), ('e')",
		"INSERT INTO uses VALUES ('a', 1), ('A', 2), ('b', 3), ('b ', 4), ('c', 5), (NULL, 6), ('', 7)",
		"INSERT IGNORE INTO days VALUES ('0000-00-00'), ('2019-12-31'), ('2020-01-01')")
	return r
}

// runs checks each query against its way: "gather", or the shards that answer it without one. A final ORDER BY must leave no ties.
func (r routeChecker) runs(ways map[string]string) {
	r.Helper()
	isOrdered, shardName := regexp.MustCompile(`ORDER BY [^()]*$`), regexp.MustCompile(`\bs\d\b`)
	for query, want := range ways {
		before := r.proxy.metric("gathered_rows_total")
		if !r.check(query, isOrdered.MatchString(query), nil) || !r.check(query, isOrdered.MatchString(query), []any{}) {
			r.Errorf("not answered alike: %s", query)
			continue
		}
		got := "gather"
		if route := r.app.text("EXPLAIN ROUTE " + query); !strings.Contains(route, "gather") && r.proxy.metric("gathered_rows_total") == before {
			got = strings.Join(slices.Compact(slices.Sorted(slices.Values(shardName.FindAllString(route, -1)))), " ")
		}
		if got != want {
			r.Errorf("%s\nruns by %q; want %q", query, got, want)
		}
	}
}

const allShards = "s0 s1 s2 s3"

func TestSubqueriesThatGroupByTheKeyStayOnTheShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		r := s.cluster(t, teamTables).serve().openTeams()
		const busy = "(SELECT team FROM hours GROUP BY team HAVING SUM(n) > 110)"
		r.runs(map[string]string{
			"SELECT id FROM tasks WHERE team IN " + busy:                                                                          allShards,
			"SELECT id FROM tasks WHERE size = 1 OR team = ANY " + busy:                                                           allShards,
			"SELECT id FROM tasks WHERE team = 5 AND team IN " + busy:                                                             "s1",
			"SELECT task FROM hours WHERE (team, n) IN (SELECT team, MAX(n) FROM hours GROUP BY team)":                            allShards,
			"SELECT COUNT(*) FROM hours WHERE team NOT IN " + busy:                                                                allShards,
			"SELECT task, team IN " + busy + " FROM hours":                                                                        allShards,
			"SELECT id FROM tasks t WHERE EXISTS (SELECT 1 FROM hours h GROUP BY h.team HAVING h.team = t.team AND COUNT(*) > 5)": allShards,
			"SELECT name FROM labels WHERE name IN (SELECT name FROM uses GROUP BY name HAVING COUNT(*) > 1)":                     allShards,
			"SELECT l.name, s FROM labels l LEFT JOIN (SELECT name, SUM(n) s FROM uses GROUP BY name) u USING (name)":             allShards,
			"SELECT COUNT(*) FROM (SELECT DISTINCT team, size FROM tasks) d":                                                      allShards,
			"SELECT team FROM (SELECT * FROM hours) h GROUP BY team HAVING SUM(n) > 110":                                          allShards,

			"SELECT id FROM tasks WHERE team NOT IN (SELECT team FROM hours WHERE team = 9 GROUP BY team)":              "gather",
			"SELECT task FROM hours WHERE team NOT IN (SELECT team FROM tasks GROUP BY team)":                           "gather",
			"SELECT task, team IN (SELECT team FROM tasks GROUP BY team) FROM hours":                                    "gather",
			"SELECT id FROM tasks WHERE team IN (SELECT team FROM hours GROUP BY team WITH ROLLUP HAVING COUNT(*) > 5)": "gather",
			"SELECT id FROM tasks JOIN (SELECT team FROM hours GROUP BY team ORDER BY team LIMIT 2) h USING (team)":     "gather",
			"SELECT id FROM tasks WHERE team IN (SELECT MAX(team) FROM hours GROUP BY n % 2)":                           "gather",
			"SELECT id FROM tasks WHERE team IN (SELECT team FROM stamps GROUP BY team HAVING COUNT(*) = 5)":            "gather",
			"SELECT COUNT(*) FROM (SELECT DISTINCT size FROM tasks) d":                                                  "gather",
		})
	})
}

func TestKeysAreCarriedThroughEqualities(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		r := s.cluster(t, teamTables).serve().openTeams()
		const joined = "SELECT t.id, g.name FROM tasks t JOIN teams g ON g.id = t.team "
		r.runs(map[string]string{
			joined + "WHERE g.id = 6":                "s2",
			joined + "WHERE g.id = 3 + 4":            "s3",
			joined + "WHERE g.id IN (1, 2, 5)":       "s1 s2",
			joined + "WHERE g.id BETWEEN 2 AND 3":    "s2 s3",
			joined + "WHERE g.id = 6 OR t.size = 1":  allShards,
			joined + "JOIN hours h ON h.team = g.id": allShards,

			"SELECT t.id, g.id FROM teams g LEFT JOIN tasks t ON g.id = t.team WHERE g.id = 9":                          "s1",
			"SELECT t.id, g.id FROM tasks t LEFT JOIN teams g ON g.id = t.team AND g.id = 6":                            allShards,
			"SELECT t.id, g.id FROM teams g LEFT JOIN tasks t ON g.id = t.team AND g.id = 6":                            "gather",
			"SELECT t.id FROM tasks t JOIN owners o USING (team) WHERE o.team = 5":                                      "s1",
			"SELECT t.id FROM tasks t JOIN teams g ON g.code = t.team WHERE g.code = '06'":                              allShards,
			"SELECT id FROM tasks WHERE team IN (SELECT id FROM teams WHERE id = 6)":                                    "s2",
			"SELECT id FROM tasks WHERE team NOT IN (SELECT id FROM teams WHERE id = 6)":                                allShards,
			"SELECT id FROM tasks WHERE EXISTS (SELECT 1 FROM teams g WHERE g.id = team AND g.id = 6)":                  "s2",
			"SELECT id FROM tasks WHERE NOT EXISTS (SELECT 1 FROM teams g WHERE g.id = team AND g.id = 6)":              allShards,
			"SELECT l.name FROM labels l JOIN teams g USING (name) WHERE g.name = 'b' COLLATE utf8mb4_bin":              allShards,
			"SELECT t.id, n FROM tasks t, hours h WHERE t.team = h.team AND n < 5 OR h.team = t.team AND size = 2":      allShards,
			"SELECT t.id, n FROM tasks t, hours h WHERE t.team = h.team AND n < 5 OR h.task = t.team AND size = 2":      "gather",
			"SELECT t.id FROM tasks t, teams g WHERE (team = g.id AND g.id = 2) OR (team = g.id AND g.id = 6 AND size)": "s2",

			"SELECT id FROM tasks WHERE team IS NULL":                                       "s0",
			"SELECT id FROM tasks WHERE team <=> NULL OR team = 3":                          "s0 s3",
			"SELECT day FROM days WHERE day IS NULL":                                        "s2",
			"SELECT t.id FROM tasks t LEFT JOIN hours h USING (team) WHERE h.team IS NULL":  allShards,
			"SELECT g.id FROM teams g LEFT JOIN tasks t ON g.id = team WHERE team <=> NULL": "gather",
		})
		r.same("SELECT n FROM uses WHERE name IS NULL", "SELECT l.name FROM labels l JOIN teams g USING (name) WHERE g.name = 'b'",
			"SELECT s.task FROM stamps s JOIN teams g ON g.id = s.task WHERE g.id = 3")
		r.alike("UPDATE tasks t JOIN teams g ON g.id = t.team SET title = g.name WHERE g.id = 6", "DELETE FROM tasks WHERE team IS NULL", "SELECT * FROM tasks")
	})
}

func TestDistinctIsMergedInAnyOrder(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g := s.cluster(t, teamTables).serve()
		r := g.openTeams()
		const months = "SELECT DISTINCT YEAR(made), MONTH(made) FROM tasks ORDER BY made DESC"
		r.same("SET sql_mode = 'ONLY_FULL_GROUP_BY'")
		r.alike(months, "SELECT DISTINCT g.id FROM teams g JOIN hours h ON g.id = h.n ORDER BY g.name")
		r.same("SET sql_mode = ''")
		r.app.exec("SET sql_mode = ''")
		r.runs(map[string]string{
			months:                 allShards,
			months + " LIMIT 2, 3": allShards,
			"SELECT DISTINCT DATE_FORMAT(made, '%Y %b') FROM tasks ORDER BY made":                                          allShards,
			"SELECT DISTINCT g.id, h.team FROM teams g JOIN hours h ON g.id = h.n % 4 ORDER BY g.name, h.team LIMIT 9":     allShards,
			"SELECT DISTINCT g.id, t.size FROM teams g JOIN tasks t ON g.id = t.id % 5 ORDER BY g.name DESC, size LIMIT 9": allShards,
			"SELECT DISTINCT t.team FROM tasks t LEFT JOIN teams g ON g.id = t.team ORDER BY g.name":                       allShards,
			"SELECT DISTINCT size FROM tasks ORDER BY RAND()":                                                              allShards,
		})
		equal(t, strings.Contains(r.app.text("EXPLAIN ROUTE "+months), "GROUP BY 1, 2"), true)
	})
}

func TestWindowsOverTheKeyStayOnTheShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		r := s.cluster(t, teamTables).serve().openTeams()
		const ranked = "SELECT id, team, ROW_NUMBER() OVER (PARTITION BY team ORDER BY size, id) AS place FROM tasks"
		r.runs(map[string]string{
			ranked: allShards,
			ranked + " ORDER BY place DESC, id LIMIT 3, 9":                    allShards,
			ranked + " ORDER BY title, id LIMIT 9":                            allShards,
			"SELECT * FROM (" + ranked + ") r WHERE place < 3 ORDER BY id":    allShards,
			"WITH r AS (" + ranked + ") SELECT * FROM r WHERE team = 5":       "s1",
			"SELECT place, n FROM hours JOIN (" + ranked + ") r USING (team)": allShards,

			"SELECT id, SUM(size) OVER w, LAG(id) OVER (w ORDER BY id) FROM tasks WINDOW w AS (PARTITION BY title, team)":                                 allShards,
			"SELECT id FROM tasks ORDER BY AVG(size) OVER (PARTITION BY team), id":                                                                        allShards,
			"SELECT team, size, RANK() OVER (PARTITION BY team ORDER BY COUNT(*)) FROM tasks GROUP BY team, size":                                         allShards,
			"SELECT DISTINCT team, SUM(size) OVER (PARTITION BY team) AS s FROM tasks ORDER BY s, team":                                                   allShards,
			"SELECT n, COUNT(*) OVER (PARTITION BY name) FROM uses":                                                                                       allShards,
			"SELECT id, (SELECT SUM(n) FROM hours h, tasks u WHERE h.team = u.team AND task = u.id AND u.team = t.team AND u.size = t.size) FROM tasks t": allShards,

			"SELECT id, MAX(title) OVER (PARTITION BY team) AS m FROM tasks ORDER BY m, id":                "gather",
			"SELECT id, COUNT(*) OVER (PARTITION BY team), COUNT(*) OVER (PARTITION BY size) FROM tasks":   "gather",
			"SELECT t.id, COUNT(*) OVER (PARTITION BY h.team) FROM tasks t LEFT JOIN hours h USING (team)": "gather",
			"SELECT task, COUNT(*) OVER (PARTITION BY team) FROM stamps":                                   "gather",
			"SELECT * FROM (SELECT team, COUNT(*) OVER (PARTITION BY size) c FROM tasks) d WHERE team = 5": "gather",
			"SELECT DISTINCT COUNT(*) OVER (PARTITION BY team) FROM tasks":                                 "gather",
		})
	})
}
