package read

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/schema"
	"shardgate/rewrite/internal/resolve"
)

// expectWidth notes how many columns the * of a query stands for, by which a shard that has got a new one gives itself away.
func expectWidth(q *resolve.Query, tree ast.StmtNode) {
	isSpread := func(t *schema.Table) bool { return !t.Whole() }
	if q.Plan.Effects != nil || !slices.ContainsFunc(q.Tables, isSpread) || !selectsStar(q) {
		return
	}
	counter := widths{q.Blocks, map[ast.Node]int{}}
	q.Plan.Width = counter.ofQuery(tree)
}

func selectsStar(q *resolve.Query) bool {
	isStar := func(field *ast.SelectField) bool { return field.WildCard != nil }
	for n, block := range q.Blocks {
		if n.Kind == ast.SelectStmtKindTable || slices.ContainsFunc(block.Fields, isStar) {
			return true
		}
	}
	return false
}

// widths counts the columns of queries. A count is 0 if the catalog does not tell.
type widths struct {
	blocks map[*ast.SelectStmt]*resolve.Block
	known  map[ast.Node]int
}

func (w widths) ofQuery(node ast.Node) int {
	if width, seen := w.known[node]; seen {
		return width
	}
	w.known[node] = 0 // for a CTE that starts with itself
	switch n := node.(type) {
	case *ast.SubqueryExpr:
		w.known[node] = w.ofQuery(n.Query)
	case *ast.SetOprStmt:
		w.known[node] = w.ofQuery(n.SelectList)
	case *ast.SetOprSelectList:
		w.known[node] = w.ofQuery(n.Selects[0])
	case *ast.SelectStmt:
		w.known[node] = w.ofBlock(w.blocks[n])
	}
	return w.known[node]
}

func (w widths) ofBlock(block *resolve.Block) (width int) {
	if block.Node.Kind == ast.SelectStmtKindTable {
		return w.ofStar(block, "")
	}
	for _, field := range block.Fields {
		columns := 1
		if field.WildCard != nil {
			columns = w.ofStar(block, field.WildCard.Table.O)
		}
		if columns == 0 {
			return 0
		}
		width += columns
	}
	return width
}

func (w widths) ofStar(block *resolve.Block, alias string) (width int) {
	for _, src := range block.Sources {
		if alias != "" && alias != src.Alias {
			continue
		}
		columns := w.ofSource(src)
		if columns == 0 || alias == "" && (block.Natural || block.MergedColumns > 0 && hasInvisible(src.Definition())) {
			return 0
		}
		width += columns
	}
	if alias == "" {
		width -= block.MergedColumns
	}
	return max(width, 0)
}

func (w widths) ofSource(src *resolve.Source) (width int) {
	switch {
	case src.Query != nil:
		return w.ofQuery(src.Query)
	case src.Definition() == nil || src.Table.Temporary || src.Listing != 0:
		return 0
	}
	for _, column := range src.Definition().Columns {
		if !column.Invisible {
			width++
		}
	}
	return width
}

func hasInvisible(d *schema.Definition) bool {
	return d != nil && slices.ContainsFunc(d.Columns, func(c schema.Column) bool { return c.Invisible })
}
