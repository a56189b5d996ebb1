package read

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/collation"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// page plans a query whose rows are rows of the shards, not groups.
func (m *merger) page(n *ast.SelectStmt, order []output, locks bool) {
	m.sortBy(order)
	m.result.NoPaging = "there is no ORDER BY"
	if order == nil {
		return
	}
	if order[0].column != nil && m.tellsSite(order[0]) {
		m.result.Sequence = order[0].source.Table.Sequence()
		if order[0].descending {
			slices.Reverse(m.result.Sequence)
		}
	}
	lead := order[0].source
	if lead == nil {
		lead = m.block.Sources[slices.IndexFunc(m.block.Sources, m.IsAnchor)]
	}
	// Pages fit together only if ties are broken, and alike at every depth.
	ties, indexed := tieBreakers(lead, m.Fixed[lead], order)
	m.result.NoPaging = "the table has no primary key that can break ties"
	if n.Limit == nil || ties == nil {
		return
	}
	order = m.thenBy(order, lead, ties)
	switch {
	case locks || n.Having != nil || m.Calls(m.All(), sqltext.Volatile):
		m.result.NoPaging = "the query locks rows, has HAVING, or has a value that changes from call to call"
	case m.block.Windows:
		m.result.NoPaging = "a window needs the rows before the page too"
	case slices.ContainsFunc(order, func(o output) bool { return !resolve.CanBeCursor(o.column) }):
		m.result.NoPaging = "the order is by an expression or a long text"
	case !m.result.Limit.Offset.Empty():
		m.inTwoPhases(order, lead, indexed)
	}
}

// IsSureKey reports whether a column can join an order without making the proxy refuse it.
func IsSureKey(column *schema.Column) bool {
	return resolve.CanBeCursor(column) && (resolve.FamilyOf(column) != resolve.Texts || collation.Named(column.Collation) != nil)
}

func columnsOf(src *resolve.Source, names []string) (columns []*schema.Column) {
	for _, name := range names {
		column := src.Definition().Column(name)
		if !IsSureKey(column) {
			return nil
		}
		columns = append(columns, column)
	}
	return columns
}

// tieBreakers returns columns that make an order unique for a source: its primary key,
// after the rest of an index that gives the order, since anything else would make the server sort.
func tieBreakers(src *resolve.Source, fixed []string, order []output) (columns []*schema.Column, indexed bool) {
	d := src.Definition()
	if d == nil || d.Primary == nil {
		return nil, false
	}
	var wanted []string
	for _, o := range order {
		if o.source != src || o.descending != order[0].descending || resolve.FamilyOf(o.column) == resolve.NumberedValues {
			return columnsOf(src, d.Primary), false
		}
		wanted = append(wanted, o.column.Name)
	}
	isFixed := func(name string) bool { return slices.Contains(fixed, name) }
	wanted = slices.DeleteFunc(wanted, isFixed)
	for _, index := range slices.Concat([][]string{d.Primary}, d.Indexes) {
		// InnoDB keeps the primary key at the end of every index.
		rest := slices.DeleteFunc(slices.Clone(d.Primary), func(name string) bool { return slices.Contains(index, name) })
		all := slices.Concat(index, rest)
		free := slices.DeleteFunc(slices.Clone(all), isFixed)
		shared := min(len(free), len(wanted))
		givesOrder := len(index) > 0 && slices.Equal(free[:shared], wanted[:shared])
		if candidate := columnsOf(src, all); candidate != nil && givesOrder && (!indexed || len(candidate) < len(columns)) {
			columns, indexed = candidate, true
		}
	}
	if !indexed {
		columns = columnsOf(src, d.Primary)
	}
	return columns, indexed
}

// thenBy appends to an order, in the direction of its last item, those of some columns that it lacks.
func (m *merger) thenBy(order []output, src *resolve.Source, columns []*schema.Column) []output {
	var items []plan.Template
	for _, column := range columns {
		o := columnOutput(src, column)
		o.descending = order[len(order)-1].descending
		if m.indexOf(order, o) < 0 {
			order, items = append(order, o), append(items, syntax.Direction(o.value, o.descending))
			m.result.Order = append(m.result.Order, m.sortKey(o))
		}
	}
	m.edits = append(m.edits, m.extend("ORDER", items))
	return order
}

// inTwoPhases plans the probes for a deep page. They need an order in which no two rows of a shard tie.
func (m *merger) inTwoPhases(order []output, lead *resolve.Source, indexed bool) {
	deep := *m
	deep.hidden, deep.edits, deep.result.Order = slices.Clip(m.hidden), slices.Clip(m.edits), slices.Clip(m.result.Order)
	known, open := []*resolve.Source{lead}, slices.DeleteFunc(slices.Clone(m.block.Sources), func(src *resolve.Source) bool { return src == lead })
	for len(open) > 0 {
		i := slices.IndexFunc(open, func(src *resolve.Source) bool { return m.IsDeterminedBy(src, known) })
		if i < 0 {
			i = 0
			if open[0].Definition() == nil || columnsOf(open[0], open[0].Definition().Primary) == nil {
				m.result.NoPaging = "a joined table has no primary key that can break ties"
				return
			}
			order, indexed = deep.thenBy(order, open[0], columnsOf(open[0], open[0].Definition().Primary)), false
		}
		known, open = append(known, open[i]), slices.Delete(open, i, i+1)
	}

	paging := &plan.Paging{Hidden: len(deep.hidden), Order: deep.result.Order, Indexed: indexed}
	probed, items := slices.Clone(deep.hidden), []plan.Template(nil)
	for _, o := range order {
		key, literal := pageKey(o)
		paging.Keys, probed = append(paging.Keys, key), append(probed, plan.SQL("CAST(%s AS BINARY)", literal))
		items = append(items, syntax.Direction(columnOutput(o.source, o.column).value, o.descending))
	}
	deep.bounds = plan.Template{{Kind: plan.Bounds}}
	variant := func(selected, tail plan.Template) plan.Template {
		first, last := syntax.Replace(m.selectList(), selected), syntax.Replace(syntax.Span(m.Clause("ORDER").From, len(m.Tokens)), tail)
		return syntax.Splice(m.All(), []syntax.Edit{first}, m.PartEdits(m.block, deep.bounds), []syntax.Edit{last})
	}
	oneRow := plan.Template{{Text: " LIMIT "}, {Kind: plan.RowOffset}, {Text: ", 1"}}
	paging.Probe = variant(syntax.List(" ", probed), plan.Join(syntax.List(" ORDER BY ", items), oneRow))
	paging.Count = variant(plan.SQL(" COUNT(*)"), plan.SQL(" LIMIT 1"))
	paging.Fetch = deep.part()
	m.result.Paging, m.result.NoPaging = paging, ""
}

// pageKey returns how to compare a column with a literal exactly as ORDER BY would, and
// the SQL for the bytes of that literal. Those are NULL where there is no such literal.
func pageKey(o output) (key plan.PageKey, literal string) {
	name := syntax.Qualified(o.source.Alias, o.column)
	key, literal = plan.PageKey{SQL: name, Nullable: o.column.Nullable || o.source.Nullable}, name
	switch resolve.FamilyOf(o.column) {
	case resolve.NumberedValues: // against a literal, an ENUM compares as text
		key.SQL = "CAST(" + name + " + 0 AS UNSIGNED)"
		literal = key.SQL
	case resolve.Floats:
		key.Literal, literal = plan.FloatLiteral, name+" + 0e0"
	case resolve.Texts:
		key.Literal = plan.TextLiteral
		key.Charset, _, _ = strings.Cut(o.column.Collation, "_")
	case resolve.ByteStrings:
		key.Literal, key.Charset = plan.TextLiteral, "binary"
	case resolve.Durations:
		key.Literal = plan.TimeLiteral
	case resolve.Dates:
		key.Literal = plan.DateLiteral
	case resolve.Timestamps: // within three hours of a change of the clocks, a literal may mean two moments
		seconds := "UNIX_TIMESTAMP(" + name + ")"
		key.Literal = plan.DateLiteral
		literal = "IF(TIMESTAMPDIFF(SECOND, FROM_UNIXTIME(" + seconds + " - 10800), FROM_UNIXTIME(" + seconds + " + 10800)) = 21600, " + name + ", NULL)"
	}
	return key, literal
}
