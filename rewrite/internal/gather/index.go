package gather

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// An index doubles the time that it takes to fill a copy, and the lack of one can make the statement quadratic.
// So a copy gets one for each table that its rows are looked up from, and those of its table's that could serve a join.

const maxCopyIndexes = 16

// So many columns, with so many characters of each text, fit the 3,072 bytes of a key.
const maxIndexColumns, indexedPrefix = 4, 190

// An indexer chooses the copies' indexes.
type indexer struct {
	g    *gatherer
	root *resolve.Source // which needs none

	equated, nullSafe, compared []resolve.ColumnRef // by =, by <=>, and in ranges
	unindexed                   []resolve.ColumnRef
}

var rangeOperators = []opcode.Op{opcode.LT, opcode.LE, opcode.GT, opcode.GE}

// An index is the columns of one, in order.
type index []*schema.Column

// indexesOf returns those that a source's copy is to have besides its unique keys.
func (x *indexer) indexesOf(src *resolve.Source, uniques []schema.Unique) (items []index) {
	items = x.roundingIndexes(src)
	if src == x.root {
		return items
	}
	existing := slices.Clone(items)
	for _, unique := range uniques {
		existing = append(existing, x.usablePart(src, unique.Columns))
	}
	add := func(candidate index, isServed bool) {
		if len(candidate) > 0 && len(existing) < maxCopyIndexes && !isServed {
			existing, items = append(existing, candidate), append(items, candidate)
		}
	}
	for _, own := range x.ownIndexes(src) {
		add(own, slices.ContainsFunc(existing, func(other index) bool { return slices.Equal(other.first(len(own)), own) }))
	}
	if showsPlan(x.g.Query, src.Block) {
		return items
	}
	for _, joined := range x.joinIndexes(src) {
		startsAlike := func(other index) bool { return other.first(len(joined)).has(joined...) }
		findsOneRow := func(u schema.Unique) bool {
			return !slices.ContainsFunc(u.Columns, func(name string) bool { return !joined.has(src.Definition().Column(name)) })
		}
		add(joined, slices.ContainsFunc(existing, startsAlike) || slices.ContainsFunc(uniques, findsOneRow))
	}
	return items
}

// roundingIndexes returns those by which MariaDB finds the rows with 3 for n = 2.5. Without them, the workbench would reject what the shards have found.
func (x *indexer) roundingIndexes(src *resolve.Source) (all []index) {
	mayBeFraction := func(t sqltext.Token) bool { return t.Kind >= sqltext.Marker && t.Kind != sqltext.Integer }
	for _, f := range x.g.portion(src).filters {
		isSought := x.g.Dialect.MariaDB && f.equals != nil && f.equals.KeyKind() == schema.IntegerKey && startsIndex(src.Definition(), f.equals)
		isNew := len(all) < maxIndexColumns && !slices.ContainsFunc(all, func(other index) bool { return other.has(f.equals) })
		if isSought && isNew && x.canIndex(src, f.equals) && slices.ContainsFunc(x.g.Tokens[f.span.From:f.span.To], mayBeFraction) {
			all = append(all, index{f.equals})
		}
	}
	return all
}

func (columns index) first(n int) index { return columns[:min(n, len(columns))] }

func (columns index) has(others ...*schema.Column) bool {
	return !slices.ContainsFunc(others, func(column *schema.Column) bool { return !slices.Contains(columns, column) })
}

func (columns index) String() string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = sqltext.QuoteName(column.Name)
		if isString(column) && column.Length > indexedPrefix {
			names[i] += fmt.Sprintf("(%d)", indexedPrefix/4)
		}
	}
	return strings.Join(names, ", ")
}

// canLeadPrimary reports whether a copy could keep its rows in the index's order, which spares it the index.
func (columns index) canLeadPrimary() bool {
	const maxLength = 64
	return !slices.ContainsFunc(columns, func(column *schema.Column) bool {
		return column.Nullable || column.Invisible || column.Length > maxLength
	})
}

func isString(column *schema.Column) bool {
	family := resolve.FamilyOf(column)
	return family == resolve.Texts || family == resolve.ByteStrings
}

// noteNullSafe is for the two sides of <=>. With an index on one, both servers let NULLs pass a = b AND a <=> b, and MySQL may miss them in a join.
// It has a hash join for that, but none for a subquery of one table that gives a value.
func (x *indexer) noteNullSafe(t term, sides ...resolve.ColumnRef) {
	for _, ref := range sides {
		if ref.Source == nil {
			continue
		}
		x.nullSafe = append(x.nullSafe, ref)
		isAlone := len(t.Direct) == 1 && t.Direct[0] == ref.Source && ref.Block.Use == resolve.EveryRow && !ref.Nullable
		if !x.g.Dialect.MariaDB && ref.Column.Nullable && !isAlone {
			x.unindexed = append(x.unindexed, ref)
		}
	}
}

func (x *indexer) canIndex(src *resolve.Source, column *schema.Column) bool {
	ref := resolve.ColumnRef{Source: src, Column: column}
	if slices.Contains(x.unindexed, ref) || slices.Contains(x.nullSafe, ref) && slices.Contains(x.equated, ref) {
		return false
	}
	return slices.Contains(x.g.portion(src).copy.Columns, column) && (resolve.FamilyOf(column) != resolve.Incomparable || column.IsPacked()) &&
		(column.Length > 0 || !isString(column))
}

// usablePart returns the leading columns of a table's index that its copy can have.
func (x *indexer) usablePart(src *resolve.Source, names []string) (part index) {
	for _, name := range names {
		column := src.Definition().Column(name)
		if len(part) == maxIndexColumns || !x.canIndex(src, column) {
			break
		}
		part = append(part, column)
	}
	return part
}

// joinIndexes returns, for each other source, the columns that must equal one of its.
func (x *indexer) joinIndexes(src *resolve.Source) (all []index) {
	var partners []*resolve.Source
	for _, l := range x.g.portion(src).joins {
		if !x.canIndex(src, l.column) || x.isFixed(src, l.column) {
			continue
		}
		i := slices.Index(partners, l.to.Source)
		if i < 0 || l.to.Source == nil && !all[i].has(l.column) { // expressions may be of different tables
			i, partners, all = len(partners), append(partners, l.to.Source), append(all, nil)
		}
		if len(all[i]) < maxIndexColumns && !all[i].has(l.column) {
			all[i] = append(all[i], l.column)
		}
	}
	return all
}

// isFixed reports whether all the rows of a copy agree in a column, or nearly so.
func (x *indexer) isFixed(src *resolve.Source, column *schema.Column) bool {
	return slices.Contains(x.g.Fixed[src], column.Name) && slices.ContainsFunc(x.g.portion(src).filters, func(f filter) bool { return f.equals == column })
}

// ownIndexes returns those of the table's indexes whose first free column the statement compares with another table's.
func (x *indexer) ownIndexes(src *resolve.Source) (all []index) {
	for _, names := range src.Definition().Indexes {
		part := x.usablePart(src, names)
		first := slices.IndexFunc(part, func(column *schema.Column) bool { return !x.isFixed(src, column) })
		if showsPlan(x.g.Query, src.Block) && len(part) > 0 {
			first = 0
		}
		if first >= 0 && x.isSought(resolve.ColumnRef{Source: src, Column: part[first]}) {
			all = append(all, part)
		}
	}
	slices.SortStableFunc(all, func(a, b index) int { return len(b) - len(a) })
	return all
}

func (x *indexer) isSought(ref resolve.ColumnRef) bool {
	return slices.Contains(x.compared, ref) || slices.ContainsFunc(x.g.portion(ref.Source).joins, func(l link) bool { return l.column == ref.Column })
}

// noteComparisons finds the columns that a term relates to other tables' in ways that are no links, such as ranges.
func (x *indexer) noteComparisons(t term) {
	if t.expr == nil || ownerOf(x.g.ReferencesIn(t.tokens)) != nil {
		return
	}
	t.expr.Accept(syntax.Visitor(func(node ast.Node) bool {
		var operands []ast.ExprNode
		switch n := node.(type) {
		case *ast.BinaryOperationExpr:
			if slices.Contains(rangeOperators, n.Op) {
				operands = []ast.ExprNode{n.L, n.R}
			}
		case *ast.BetweenExpr:
			operands = []ast.ExprNode{n.Expr, n.Left, n.Right}
		case *ast.PatternLikeOrIlikeExpr:
			operands = []ast.ExprNode{n.Expr, n.Pattern}
		case *ast.PatternInExpr:
			operands = append([]ast.ExprNode{n.Expr}, n.List...)
		case *ast.SubqueryExpr:
			return false
		}
		operands = slices.DeleteFunc(operands, isLiteral)
		for i := 0; len(operands) > 1 && i < len(operands); i++ {
			x.compared = append(x.compared, x.g.OriginOf(operands[i]))
		}
		return true
	}))
}

func isLiteral(e ast.ExprNode) bool {
	_, is := syntax.Bare(e).(ast.ValueExpr)
	return is
}

// chooseRoot returns the source that is likely to have the most rows among those with which the outermost join can start, or nil.
// It needs no index if all the others have theirs.
func (x *indexer) chooseRoot() (root *resolve.Source) {
	top := x.g.topBlock()
	if top == nil || x.g.Mentions(x.g.All(), "STRAIGHT_JOIN") || len(x.g.Hints) > 0 {
		return nil
	}
	most := 0
	for _, src := range resolve.Flatten(top.Sources, true) {
		edges := 0
		for _, l := range x.g.portion(src).joins {
			if l.to.Source != nil && !isUnique(resolve.ColumnRef{Source: src, Column: l.column}) {
				edges++
			}
		}
		if edges > most && !showsPlan(x.g.Query, src.Block) {
			root, most = src, edges
		}
	}
	return root
}

// showsPlan reports whether a block's outcome depends on the indexes that a server finds, so that its copies must have only the tables' own.
// A function that sets variables shows how often it is called. And beside an aggregate of no rows, MariaDB makes
// a correlated subquery NULL if an index tells it that there are none, and runs it otherwise.
func showsPlan(q *resolve.Query, b *resolve.Block) bool {
	if q.Functions != nil && q.Functions.Variables != nil {
		return true
	}
	if !q.Dialect.MariaDB || b.Node == nil || !b.Aggregates || b.Groups != nil {
		return false
	}
	selected := q.ReferencesIn(syntax.Span(b.Span.From, q.Find(b.Span, "FROM")))
	return slices.ContainsFunc(selected, func(r *resolve.Reference) bool { return r.Block == b && r.In != b })
}
