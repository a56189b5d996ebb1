package resolve

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// A CTE is a query that WITH gives a name.
type CTE struct {
	Name  string
	At    int // the token of that name
	Open  int // the parenthesis before its query
	query ast.Node
	names []string // of its columns, if it lists them

	isReadOnce bool // and not by itself, so that it is like a derived table
	isRead     bool // so far
}

// with walks the CTEs of a clause, and leaves them in scope.
func (w *walker) with(clause *ast.WithClause) {
	if clause == nil {
		return
	}
	if len(clause.CTEs) > maxMentions {
		w.fail(errTooManyTables)
		return
	}
	var all []*CTE
	for _, n := range clause.CTEs {
		defined := &CTE{Name: n.Name.O, Open: w.Start(n.Query), query: n.Query.Query}
		for _, name := range n.ColNameList {
			defined.names = append(defined.names, name.O)
		}
		defined.At = defined.Open - 2 // before AS
		if defined.names != nil {
			defined.At -= 2*len(defined.names) + 1 // each with a comma or a parenthesis
		}
		defined.isReadOnce = !clause.IsRecursive && w.countMentions(defined.Name) == 1
		all = append(all, defined)
	}
	w.CTEs = append(w.CTEs, all...)
	outer := w.ctes
	for i, defined := range all {
		visible := i
		if clause.IsRecursive && w.Dialect.MariaDB { // where it sees the later ones too
			visible = len(all)
		} else if clause.IsRecursive {
			visible++
		}
		w.ctes = slices.Concat(outer, all[:visible])
		w.query(defined.query, nil)
	}
	w.ctes = slices.Concat(outer, all)
}

// countMentions returns how many tables in the statement's FROM clauses have a name.
func (w *walker) countMentions(name string) int {
	if w.mentions == nil {
		w.mentions = map[string]int{}
		for i := range syntax.TableNames(w.Statement, w.All()) {
			w.mentions[strings.ToLower(w.Name(i))]++
		}
	}
	return w.mentions[strings.ToLower(name)]
}

// findCTE reports whether a source's name is that of a CTE, and if so completes the source.
func (w *walker) findCTE(src *Source, isQualified bool) bool {
	for _, defined := range slices.Backward(w.ctes) {
		if !strings.EqualFold(defined.Name, src.Spelled) {
			continue
		}
		if isQualified || defined.Name != src.Spelled {
			w.fail(draft.RefuseCTEName(src.Spelled))
		}
		src.CTE, src.Query, src.columns = defined, defined.query, w.columnsOf(defined.query, defined.names)
		if defined.isReadOnce {
			src.Inner = w.soleBlock(defined.query)
		}
		if defined.isRead && defined.isReadOnce { // the tokens have shown too few mentions
			w.fail(syntax.ErrNotParsed)
		}
		defined.isRead = true
		return true
	}
	return false
}
