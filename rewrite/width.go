package rewrite

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/schema"
)

// expectWidth notes how many columns the * of a query stands for, by which a shard that has got a new one gives itself away.
func (a *analysis) expectWidth(tree ast.StmtNode) {
	isSpread := func(t *schema.Table) bool { return !t.Whole() }
	if a.plan.Leaves != nil || !slices.ContainsFunc(a.tables, isSpread) || !a.hasStar() {
		return
	}
	counter := widths{a.blocks, map[ast.Node]int{}}
	a.plan.Width = counter.ofQuery(tree)
}

func (a *analysis) hasStar() bool {
	isStar := func(field *ast.SelectField) bool { return field.WildCard != nil }
	for n, block := range a.blocks {
		if n.Kind == ast.SelectStmtKindTable || slices.ContainsFunc(block.fields, isStar) {
			return true
		}
	}
	return false
}

// widths counts the columns of queries. A count is 0 if the catalog does not tell.
type widths struct {
	blocks map[*ast.SelectStmt]*scope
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

func (w widths) ofBlock(block *scope) (width int) {
	if block.node.Kind == ast.SelectStmtKindTable {
		return w.ofStar(block, "")
	}
	for _, field := range block.fields {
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

func (w widths) ofStar(block *scope, alias string) (width int) {
	for _, src := range block.sources {
		if alias != "" && alias != src.alias {
			continue
		}
		columns := w.ofSource(src)
		if columns == 0 || alias == "" && (block.natural || block.mergedColumns > 0 && hasInvisible(src.definition())) {
			return 0
		}
		width += columns
	}
	if alias == "" {
		width -= block.mergedColumns
	}
	return max(width, 0)
}

func (w widths) ofSource(src *source) (width int) {
	switch {
	case src.cte != nil:
		return w.ofQuery(src.cte.tree)
	case src.query != nil:
		return w.ofQuery(src.query)
	case src.definition() == nil || src.table.Temporary || src.listing != 0:
		return 0
	}
	for _, column := range src.definition().Columns {
		if !column.Invisible {
			width++
		}
	}
	return width
}

func hasInvisible(d *schema.Definition) bool {
	return d != nil && slices.ContainsFunc(d.Columns, func(c schema.Column) bool { return c.Invisible })
}
