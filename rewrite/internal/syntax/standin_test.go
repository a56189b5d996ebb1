package syntax

import (
	"strings"
	"testing"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/sqltext"
)

// TestStandInsKeepWhatPlanningNeeds lists what the tree of each form must show, in the order of a walk.
// A column and a table are read from the token that the tree points at.
func TestStandInsKeepWhatPlanningNeeds(t *testing.T) {
	for _, c := range [][2]string{
		{"SELECT a FROM DUAL HAVING b < (SELECT COUNT(c) FROM t)", "a b aggregate c table:t"},
		{"SELECT SUM(a) OVER w WINDOW w AS (ORDER BY b)", "window a b"},
		{"SELECT a FROM t NATURAL INNER JOIN u NATURAL STRAIGHT_JOIN v", "a table:t table:u table:v"},
		{"SELECT a FROM t = x, { OJ u LEFT JOIN v ON b }", "a table:t table:u table:v b"},
		{"SELECT rank, window FROM groups, lateral WHERE of > row", "rank window table:groups table:lateral of row"},
		{"SELECT CAST(a AT TIME ZONE '+00:00' AS DATETIME), CONVERT(CAST(b AS INT), VARCHAR(3)), COLUMN_ADD(c, 1, d AS INT, 2, e)", "a b c d e"},
		{"SELECT MEDIAN(a) OVER (PARTITION BY b), LAG(c, d - 1) OVER (), LAST_VALUE(e, f)", "window a b window c d e f"},
		{"SELECT PERCENTILE_CONT(a) WITHIN GROUP (ORDER BY SUM(b) DESC) OVER (PARTITION BY c) FROM t, u", "window a aggregate b c table:t table:u"},
		{"SELECT MAX(a) OVER (ORDER BY b ROWS 1 PRECEDING EXCLUDE NO OTHERS), c", "window a b c"},
		{"SELECT JSON_ARRAYAGG(DISTINCT a ORDER BY b LIMIT 2), JSON_ARRAYAGG(c LIMIT 1)", "aggregate a b aggregate c"},
		{"SELECT MATCH (a) AGAINST (b) > c", "b c"},
		{`SELECT a LIKE ? ESCAPE ?, b LIKE '' ESCAPE CHAR(33), \N, VALUE(c)`, "a b c"},
		{"SELECT a FROM t UNION VALUES (1), ((SELECT b FROM u))", "a table:t b table:u"},
		{"SELECT offset FROM t ORDER BY b OFFSET 1 ROW", "offset table:t b limit"},
		{"SELECT a FROM t FETCH FIRST 2 ROWS WITH TIES LOCK IN SHARE MODE SKIP LOCKED", "lock a table:t limit"},
		{"WITH RECURSIVE r AS (SELECT a FROM t) CYCLE a, b RESTRICT SELECT c FROM r", "a table:t c table:r"},
		{"DELETE IGNORE QUICK LOW_PRIORITY FROM t WHERE (SELECT COUNT(ALL *) FROM u)", "table:t aggregate table:u"},
		{"VALUES ((SELECT a FROM t))", ErrNotParsed.Error()},
		{"UPDATE IGNORE t, u SET x = a ORDER BY b LIMIT 1", "table:t table:u a b limit"},
	} {
		if got := partsOf(t, c[0]); got != c[1] {
			t.Errorf("%s\n got %s\nwant %s", c[0], got, c[1])
		}
		for i := 1; i < len(c[0]); i++ { // a form that is cut short must not panic
			s := New(&sqltext.Statement{})
			if s.Read([]byte(c[0][:i]), sqltext.Dialect{MariaDB: true}) == nil {
				_, _, _ = s.Parse(s.All())
			}
		}
	}
}

func partsOf(t *testing.T, text string) string {
	s := New(&sqltext.Statement{})
	if err := s.Read([]byte(text), sqltext.Dialect{MariaDB: true}); err != nil {
		t.Fatal(err)
	}
	tree, outline, err := s.Parse(s.All())
	if err != nil {
		return err.Error()
	}
	var parts []string
	tree.Accept(Visitor(func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.ValuesExpr:
			parts = append(parts, n.Column.Name.Name.O)
			return false
		case *ast.ColumnNameExpr:
			parts = append(parts, s.Name(outline.Start(n)))
		case *ast.TableName:
			parts = append(parts, "table:"+s.Name(Untag(&n.Name)))
		case *ast.AggregateFuncExpr:
			parts = append(parts, "aggregate")
		case *ast.WindowFuncExpr:
			parts = append(parts, "window")
		case *ast.Limit:
			parts = append(parts, "limit")
		case *ast.SelectStmt:
			if n.LockInfo != nil {
				parts = append(parts, "lock")
			}
		}
		return true
	}))
	return strings.Join(parts, " ")
}
