package resolve

import (
	"cmp"
	"strings"
	"unicode"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/schema"
	"shardgate/rewrite/internal/syntax"
)

// A Meaning is what a name stands for. The zero value says that the proxy cannot be sure, or that an expression is no name.
type Meaning struct {
	Block *Block // in which the name is found

	// One of these three is set.
	Column  ColumnRef
	Derived DerivedRef
	Alias   *Output // an item of the block's select list

	// Origin is Column, or the table's column behind Derived where removing that column's rows below does what removing them above would.
	Origin ColumnRef
	// Base is Origin, but also a column for which that holds only if rows that are equal in it go together, as those of a grouped text must.
	Base ColumnRef

	MayBeAlias bool // of a name whose meaning is not sure: a select list has it
}

// ColumnRef is a column of one mention of a table. The zero value stands for anything else.
type ColumnRef struct {
	*Source
	Column *schema.Column
}

// DerivedRef is a column of one mention of a derived table or a CTE.
type DerivedRef struct {
	Source *Source
	Output *Output
}

// IsColumn reports whether the name is surely a column of some source.
func (m Meaning) IsColumn() bool { return m.Column.Source != nil || m.Derived.Source != nil }

// IsNeverNull reports whether the name is a column that has a value in every row of its block's join.
func (m Meaning) IsNeverNull() bool {
	if d := m.Derived; d.Source != nil {
		return m.Base.Source != nil && !d.Source.Nullable && d.Output.IsNeverNull()
	}
	src, column := m.Column.Source, m.Column.Column
	return src != nil && !src.Nullable && !column.Nullable
}

// IsSameColumn reports whether two names are surely one column of one source.
func (m Meaning) IsSameColumn(other Meaning) bool {
	return m.IsColumn() && m.Column == other.Column && m.Derived == other.Derived
}

// A Reference is the name of a column in an expression.
type Reference struct {
	Meaning
	Name *ast.ColumnName
	At   int    // its first token
	In   *Block // where it stands
}

// MeaningOf returns what an expression stands for if it is nothing but a name.
func (q *Query) MeaningOf(e ast.ExprNode) Meaning {
	if name, ok := syntax.Bare(e).(*ast.ColumnNameExpr); ok && q.names[name.Name] != nil {
		return q.names[name.Name].Meaning
	}
	return Meaning{}
}

// ColumnOf returns the table's column that an expression is, or nils.
func (q *Query) ColumnOf(e ast.ExprNode) (*Source, *schema.Column) {
	ref := q.MeaningOf(e).Column
	return ref.Source, ref.Column
}

// OriginOf returns the Origin of an expression's meaning.
func (q *Query) OriginOf(e ast.ExprNode) ColumnRef { return q.MeaningOf(e).Origin }

// ColumnIn returns the column of a block's sources that a name means, for a clause that has not been parsed. table may be empty.
func (q *Query) ColumnIn(b *Block, table, name string) Meaning {
	m, _ := q.inSources(&ast.ColumnName{Table: ast.NewCIStr(table), Name: ast.NewCIStr(name)}, b.Sources)
	return m
}

// A place is a part of a block that has its own rule for names.
type place uint8

const (
	inCondition  place = iota // WHERE, ON, and what else comes before grouping: the sources' columns
	inSelectList              // the same, but aggregates are allowed
	inGroupBy                 // the sources' columns, then the select list
	inOrderBy                 // the same within an expression; also a window, and an aggregate in HAVING
	inHaving                  // the select list and GROUP BY, then the sources' columns
)

func (p place) allowsAggregates() bool { return p != inCondition && p != inGroupBy }

// A scope is all that a name can mean where it stands.
type scope struct {
	block   *Block
	sources []*Source // those of the block that it sees
	place   place
	outer   *scope
}

// A presence says whether a search has found a name.
type presence uint8

const (
	absent   presence = iota
	possible          // the columns of some source are not known
	present
	contested // another source may have it too; a server then takes the alias of that name, or rejects the statement
)

// lookUp returns the meaning of a name: the first that it has, from its own block outwards.
func (w *walker) lookUp(name *ast.ColumnName, own *scope) Meaning {
	for s := own; s != nil; s = s.outer {
		column, found := w.inSources(name, s.sources)
		switch {
		case name.Table.O != "" || found == present && s.place != inHaving || s.place == inCondition:
		case s != own && s.block.hasAlias(name.Name.L):
			return Meaning{MayBeAlias: true}
		case s == own && s.place != inSelectList:
			if m, isSelected := w.inSelectList(name.Name.O, s.block, column, found); isSelected {
				return m
			}
		}
		if found != absent {
			return column
		}
	}
	return Meaning{}
}

// inSelectList returns the meaning of a name that a block's select list has, given what its sources have.
func (w *walker) inSelectList(name string, b *Block, column Meaning, found presence) (m Meaning, isSelected bool) {
	o, isSelected := w.selected(b, name)
	switch {
	case !isSelected:
		return Meaning{}, false
	case o != nil && o.IsSameColumn(column):
		return column, true
	case o != nil && found == absent, o != nil && o.IsColumn() && !o.isRenamed(): // a rival column would leave the choice to the select list
		return Meaning{Block: b, Alias: o}, true
	}
	return Meaning{MayBeAlias: o == nil || o.isRenamed()}, true
}

// inSources finds a name among the columns of some sources.
func (q *Query) inSources(name *ast.ColumnName, sources []*Source) (m Meaning, found presence) {
	var sure, unsure, hidden int
	var merged []Meaning // by NATURAL JOIN, if the other side has the name too
	for _, src := range sources {
		isBare := name.Table.O == ""
		if !isBare && !mayQualify(name, src) {
			continue
		}
		column, has := src.column(name.Name.O)
		switch {
		case has == absent:
		case isBare && schema.IndexOf(src.Merged, name.Name.O) >= 0:
			hidden++
		case has == possible || !isBare && !q.IsSameName(name.Table.O, src.Alias):
			unsure++
		case isBare && src.AllMerged:
			merged = append(merged, column)
		default:
			m, sure = cmp.Or(m, column), sure+1
		}
	}
	switch {
	case sure == 1 && unsure+hidden+len(merged) == 0: // GROUP BY counts a merged column twice
		return m, present
	case sure > 0:
		return m, contested
	case len(merged) == 1 && unsure+hidden == 0:
		return merged[0], present
	case len(merged)+unsure+hidden > 0:
		return Meaning{}, possible
	}
	return Meaning{}, absent
}

func mayQualify(name *ast.ColumnName, src *Source) bool {
	isElsewhere := name.Schema.O != "" && src.Database != nil && src.Listing == 0 && !strings.EqualFold(name.Schema.O, src.Database.Name)
	return strings.EqualFold(name.Table.O, src.Alias) && !isElsewhere
}

// isPlainName reports whether a name is a word that needs no quotes.
func isPlainName(name string) bool {
	isOdd := func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	return name != "" && !unicode.IsDigit(rune(name[0])) && !strings.ContainsFunc(name, isOdd)
}
