package test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// A nameMaker makes queries in which a few names stand for columns, aliases and outer columns at once.
type nameMaker struct{ *rand.Rand }

func (m nameMaker) pick(choices ...string) string { return choices[m.IntN(len(choices))] }

func (m nameMaker) name() string { return m.pick("k", "a", "b", "c") }

func (m nameMaker) value() string {
	return fmt.Sprintf(m.pick("%s", "%s", "%s", "-%s", "%s %% 2", "x.%s"), m.name())
}

// from returns a WITH clause, or "", and the FROM clause that goes with it.
func (m nameMaker) from() (with, from string) {
	inner := m.pick("SELECT * FROM t", "SELECT a AS k, k AS a, b FROM t", "SELECT k, -a AS a, b AS c FROM t",
		"SELECT k, MAX(a) AS a, COUNT(*) AS b FROM t GROUP BY k", "SELECT a AS k, COUNT(*) AS a, MIN(k) AS b FROM t GROUP BY a")
	table := m.pick("t x", "t x", "("+inner+") x", "x")
	if table == "x" {
		with = "WITH x AS (" + inner + ") "
	}
	return with, table + m.pick("", "", " JOIN u USING (k)", " LEFT JOIN u ON u.k = x.k", " RIGHT JOIN u USING (k)", " NATURAL LEFT JOIN u")
}

// query returns one that has exactly one right answer, if it has any, and whether the order of its rows counts.
func (m nameMaker) query() (text string, isOrdered bool) {
	with, from := m.from()
	from += m.pick("", "", " WHERE "+m.name()+" = 2", " WHERE EXISTS (SELECT 1 FROM u y WHERE y.k = "+m.value()+" AND c > 1)",
		" WHERE "+m.name()+" IN (SELECT c AS "+m.pick("a", "b")+" FROM u GROUP BY 1)")
	if m.IntN(2) == 0 {
		return fmt.Sprintf("%sSELECT %s AS %s, %s FROM %s ORDER BY %s DESC, 1, 2 LIMIT 5", with, m.value(), m.name(), m.value(), from, m.value()), true
	}
	column, alias := m.name(), m.name()
	selected := fmt.Sprintf(m.pick("%s", "x.%s", "%s %% 2"), column)
	grouped := fmt.Sprintf("%sSELECT %s AS %s, COUNT(*) AS n FROM %s GROUP BY %s, %s", with, selected, alias, from, alias, selected)
	return fmt.Sprintf(m.pick("%s", "%s HAVING n > 1", "SELECT * FROM (%s) g"), grouped), false
}

func TestGeneratedNames(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, "  t: {key: k, algorithm: mod}\n  u: {key: k, algorithm: mod}\n")
		app, oracle := c.serve().connect(), connect(t, c.oracleDSN())
		for _, conn := range []*client{app, oracle} {
			conn.exec("SET sql_mode = ''", "CREATE TABLE t (k INT PRIMARY KEY, a INT, b INT)", "CREATE TABLE u (k INT PRIMARY KEY, c INT)",
				"INSERT INTO t VALUES (1, 2, 3), (2, 2, 1), (3, 1, NULL), (4, 5, 2), (5, 2, 2), (6, NULL, 1), (7, 1, 3)",
				"INSERT INTO u VALUES (1, 2), (2, 2), (4, 1), (5, 7), (9, 2)")
		}
		m, answered := nameMaker{rand.New(rand.NewPCG(1, 2))}, 0
		const queries = 300
		for range queries {
			query, isOrdered := m.query()
			answer := func(conn *client) string {
				text, err := conn.tryText(query)
				if err != nil {
					return fmt.Sprint("error ", errorNumber(err))
				}
				rows := strings.Split(text, "; ")
				if !isOrdered {
					slices.Sort(rows)
				}
				return strings.Join(rows, "; ")
			}
			want := answer(oracle)
			if got := answer(app); got != want {
				t.Errorf("%s\n got %s\nwant %s", query, got, want)
			}
			if !strings.HasPrefix(want, "error") {
				answered++
			}
		}
		if answered < queries/5 {
			t.Errorf("only %d queries are valid", answered)
		}
	})
}
