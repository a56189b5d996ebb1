package resolve

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/syntax"
)

// A Search is a call of MATCH.
type Search struct {
	Tokens  sqltext.Span // of the whole call
	Words   sqltext.Span // what it looks for
	Source  *Source      // the table whose columns it names, or nil if the proxy cannot be sure
	Columns []*Reference

	IsBoolean bool // by its mode
	IsTest    bool // the statement asks only whether a row is found, not for its relevance
}

// search walks the columns of a MATCH, which the tree does not have as expressions.
func (w *walker) search(n *ast.MatchAgainst, s *scope) {
	at := w.Start(n)
	columns, against := w.Split(w.Inside(at+1)), w.Inside(w.After(at+1)+1)
	if !w.Is(at, "MATCH") || len(columns) != len(n.ColumnNames) {
		w.fail(syntax.ErrNotParsed)
		return
	}
	search := Search{
		Tokens: syntax.Span(at, against.To+1), Words: syntax.Span(against.From, w.Find(against, "IN", "WITH")),
		IsBoolean: n.Modifier.IsBooleanMode(), IsTest: w.tested[n],
	}
	for i, name := range n.ColumnNames {
		search.Columns = append(search.Columns, w.reference(name, columns[i].From, s))
	}
	first := search.Columns[0].Column.Source
	if !slices.ContainsFunc(search.Columns, func(r *Reference) bool { return r.Column.Source != first }) {
		search.Source = first
	}
	w.Searches = append(w.Searches, search)
	if search.Source != nil && isSpread(search.Source) && (!search.IsTest || n.Modifier.WithQueryExpansion()) { // even on one shard
		w.fail(refuseRelevance(search.Source))
	}
	if err := w.CheckSearch(search); err != nil && w.Obstacle == nil {
		w.Obstacle = err
	} else if err == nil && search.Source.Table.Rule.Global && !search.IsTest {
		w.needsOneShard("the relevance of MATCH", "each copy of a table has its own statistics")
		w.Opaque = append(w.Opaque, at)
	}
}

func isSpread(src *Source) bool {
	return src.Sharded() && (src.Table.Holders.Len() > 1 || src.Table.Split != nil)
}

func refuseRelevance(src *Source) error {
	return wire.Refuse("the relevance of MATCH on a sharded table", "it depends on all the rows of "+src.Table.Name()+", and each shard has only its own",
		"use MATCH ... IN BOOLEAN MODE as a condition")
}

// CheckSearch returns why a site cannot tell the result of a search for its own rows, or nil.
func (q *Query) CheckSearch(s Search) error {
	switch {
	case s.Source == nil:
		return wire.Refuse("this MATCH over several shards", "the proxy cannot tell which table's index it needs", "give it the columns of the table itself")
	case !s.Source.Sharded():
		return nil
	case !s.IsBoolean || !s.IsTest:
		return refuseRelevance(s.Source)
	}
	for i := s.Words.From; i < s.Words.To; i++ {
		isValue := q.At(i).Kind == sqltext.String || q.At(i).Kind == sqltext.Marker || q.Is(i, "NULL") || syntax.IsIntroducer(q.Statement, i)
		if !isValue && !q.Is(i, "CONCAT", "(", ",", ")") {
			return wire.Refuse("MATCH against this expression over several shards", "the proxy must see whether the search has the operators < and ~",
				"give it as a string, a parameter or a CONCAT of those")
		}
	}
	return nil
}

// condition walks that of WHERE, ON or HAVING.
func (w *walker) condition(e ast.ExprNode, s *scope) {
	w.markTested(e)
	w.expressions(e, s)
}

// markOperands notes the searches among an operator's operands of which it needs only the truth.
func (w *walker) markOperands(n *ast.BinaryOperationExpr) {
	switch {
	case n.Op == opcode.LogicAnd || n.Op == opcode.LogicOr || n.Op == opcode.LogicXor:
		w.markTested(n.L)
		w.markTested(n.R)
	case n.Op == opcode.GT && isSearch(n.L) && w.isZero(n.R):
		w.markTested(n.L)
	}
}

func (w *walker) markTested(e ast.ExprNode) {
	if isSearch(e) {
		w.tested[syntax.Bare(e)] = true
	}
}

func isSearch(e ast.ExprNode) bool {
	_, is := syntax.Bare(e).(*ast.MatchAgainst)
	return is
}

func (w *walker) isZero(e ast.ExprNode) bool {
	if _, isLiteral := e.(ast.ValueExpr); !isLiteral || w.At(w.Start(e)).Kind != sqltext.Integer {
		return false
	}
	w.Guard(w.Start(e))
	return w.Name(w.Start(e)) == "0"
}
