package rewrite

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

func (p *planner) insert() (plan.Action, error) {
	if err := p.checkWritable(); err != nil {
		return nil, err
	}
	text, err := p.readInsert()
	if err != nil {
		return nil, err
	}
	if err := checkUsable(p.plan.Database, text.target.Table, text.target.spelled); err != nil {
		return nil, err
	}
	body := span(text.head.To, len(p.Tokens))
	p.plan.ReadsClock = text.target.Definition.ReadsClock()
	switch {
	case text.target.Whole():
		return p.insertWhole(text, body)
	case p.hasSubquery(body):
		return nil, wire.Refuse("INSERT with a SELECT into "+text.target.spelled, "the proxy must know each row before it can send it to its shards", "read the rows first, then insert them")
	case !text.listed:
		return p.unsupported("INSERT statements of this form"), nil
	}
	if err := p.screenValues(body); err != nil {
		return nil, err
	}
	return p.insertRows(text)
}

// screenValues screens expressions that were not parsed, and in which only a column can be qualified.
func (p *planner) screenValues(within sqltext.Span) error {
	for i := within.From; i < within.To; i++ {
		if p.isQualifier(i) && p.Is(i+3, ".") && p.plan.Database != nil && p.Name(i) == p.plan.Database.Name {
			p.dropQualifier(i)
		}
	}
	return p.screen(within)
}

func (p *planner) insertRows(text *insertText) (plan.Action, error) {
	t := text.target.Table
	insert := &plan.Insert{
		Table: t, Rows: text.rows, Cells: text.cells, Unlisted: text.columns == nil, Returning: text.returning,
		Replace: p.Is(0, "REPLACE"), Ignore: p.mentions(text.head, "IGNORE"), Upsert: !text.updates.Empty(),
	}
	if id := t.Definition.AutoIncrement(); id != nil {
		for _, value := range append(p.Split(text.rows), text.cells...) {
			if p.refersTo(value, id.Name) {
				return nil, wire.Refuse("a value that refers to "+id.Name, "the proxy generates it before the row is computed", "UPDATE the row afterwards")
			}
		}
	}
	columns := text.columns
	for _, column := range t.Definition.Columns {
		if insert.Unlisted && !column.Invisible {
			columns = append(columns, column.Name)
		}
	}
	insert.Given = len(columns)
	for i := range t.Definition.Columns {
		field, needed, err := newField(t, &t.Definition.Columns[i])
		if err != nil {
			return nil, err
		}
		if !needed {
			continue
		}
		if field.Index = schema.IndexOf(columns, field.Column.Name); field.Index < 0 {
			field.Index, columns = len(columns), append(columns, field.Column.Name)
		}
		insert.Fields = append(insert.Fields, field)
	}
	slices.SortFunc(insert.Fields, func(a, b plan.Field) int { return a.Index - b.Index })
	insert.Width = len(columns)
	if err := p.planClashes(insert, columns); err != nil {
		return nil, err
	}
	for _, unique := range t.IDKeys() {
		insert.IDKeys = append(insert.IDKeys, keyOf(t.Definition, unique, columns))
	}

	insert.Head = plan.Join(splice(text.head), plan.SQL(" (%s) VALUES ", quoteAll(columns)))
	var aliasEdits []edit
	if open := text.tail.From + 2; text.alias != "" && p.Is(open, "(") { // the alias must name the added columns too
		for i := insert.Given; i < insert.Width; i++ {
			aliasEdits = append(aliasEdits, insertion(p.After(open)-1, plan.SQL(", %s", hiddenName(i))))
		}
	}
	insert.Tail = splice(text.tail, aliasEdits)
	if t.Rule.Global {
		if err := p.freezeInsert(text); err != nil {
			return nil, err
		}
	}
	return &plan.Mutate{Input: insert}, p.planUpdates(insert, text)
}

func newField(t *schema.Table, column *schema.Column) (field plan.Field, needed bool, err error) {
	field = plan.Field{Column: column, Places: t.KeyedBy(column), IsID: column.AutoIncrement}
	switch {
	case t.IsKey(column) && column.Default != "":
		field.Default = plan.SQL("%s", column.Default)
	case t.Rule.Global && isVolatile(*column):
		field.Default, err = frozenDefault(column)
	}
	return field, t.IsKey(column) || field.IsID || field.Default != nil, err
}

func (p *planner) freezeInsert(text *insertText) error {
	t := text.target.Table
	if !text.updates.Empty() {
		if err := p.checkIgnore(); err != nil {
			return err
		}
	}
	for i, volatile := text.head.To, hasVolatileDefault(t); volatile && i < len(p.Tokens); i++ {
		if p.Is(i, "DEFAULT") && (i >= text.tail.From || p.Is(i+1, "(")) {
			return refuseCopies("a default that changes from call to call")
		}
	}
	return cmp.Or(p.freezeOnce(span(text.head.To, text.tail.From)), p.freezeByRow(text.tail, &source{alias: text.target.spelled, table: t}))
}

// planUpdates lets ON DUPLICATE KEY UPDATE give the key or the id only the old row's value or the new row's.
// Both are on the shard already, and below the counter.
func (p *planner) planUpdates(insert *plan.Insert, text *insertText) error {
	t := text.target.Table
	insert.MissesParents = checksParentsFirst(p.plan.Database, t)
	for _, assignment := range p.Split(text.updates) {
		equals := p.Find(assignment, "=", ":=")
		column := t.Definition.Column(p.Name(equals - 1))
		if column == nil {
			continue
		}
		origin := p.originOf(span(equals+1, assignment.To), column, text)
		if insert.MissesParents && origin != oldRow && isInForeignKey(p.plan.Database, t, column) {
			insert.MissesParents = false
		}
		switch {
		case origin == oldRow:
		case origin == elsewhere && (t.IsKey(column) || column.AutoIncrement):
			return wire.Refuse("changing "+column.Name+" in ON DUPLICATE KEY UPDATE", "it is the shard key, the split key or the AUTO_INCREMENT column",
				"delete the row and insert it anew")
		case !hasPlainID(t) && changesIDKey(t, column) && (origin == elsewhere || len(t.Definition.Uniques) > 1):
			return wire.Refuse("changing "+column.Name+" in ON DUPLICATE KEY UPDATE", "it is in a unique key that must hold over all shards", "use an UPDATE")
		default:
			insert.Rekeyed = append(insert.Rekeyed, t.KeyedBy(column)...)
		}
	}
	if insert.Rekeyed != nil && insert.IDKeys != nil {
		insert.Immobile = immobility(p.plan.Database, t.Definition)
	}
	return nil
}

// An origin is where ON DUPLICATE KEY UPDATE takes a column's value from.
type origin uint8

const (
	elsewhere origin = iota
	oldRow           // the same column of that
	newRow
)

func (p *planner) originOf(value sqltext.Span, column *schema.Column, text *insertText) origin {
	from := oldRow
	if p.Is(value.From, "VALUES", "VALUE", "LAST_INSERT_ID") && p.After(value.From+1) == value.To {
		if !p.Is(value.From, "LAST_INSERT_ID") {
			from = newRow
		}
		value = p.Inside(value.From + 1)
	}
	if p.isQualifier(value.From) {
		if text.alias != "" && strings.EqualFold(p.Name(value.From), text.alias) {
			from = newRow
		}
		value.From += 2
	}
	renamed := text.alias != "" && p.Is(text.tail.From+2, "(")
	if value.To-value.From != 1 || !p.IsName(value.From) || !strings.EqualFold(p.Name(value.From), column.Name) || renamed {
		return elsewhere
	}
	return from
}

// insertWhole plans an INSERT that one shard does by itself, ids included.
func (p *planner) insertWhole(text *insertText, body sqltext.Span) (plan.Action, error) {
	write := &writeDraft{Returning: text.returning, InsertID: plan.MaybeGenerated}
	switch id := text.target.Definition.AutoIncrement(); {
	case id == nil && text.target.Definition != nil && text.target.Definition.Engine != "":
		write.InsertID = plan.NeverGenerated
	case id != nil && text.columns != nil && schema.IndexOf(text.columns, id.Name) < 0 && text.updates.Empty() && !text.returning:
		write.InsertID = plan.AlwaysGenerated
	}
	write.route.Pinned = text.target.Holders
	if !p.hasSubquery(body) {
		return write, p.screenValues(body)
	}
	before := len(p.plan.Substitutions)
	err := p.insertSources(write, body)
	if errors.Is(err, errNotParsed) {
		p.plan.Substitutions = p.plan.Substitutions[:before]
		var refusal error
		if write.route.Pinned, refusal = p.judgeTokens(body, write.route.Pinned, false); refusal != nil {
			return p.unparsed(refusal), nil
		}
		return write, nil
	}
	return write, err
}

func (p *planner) insertSources(write *writeDraft, body sqltext.Span) error {
	tree, o, err := p.parse(span(0, p.Find(body, "RETURNING")))
	if err != nil {
		return err
	}
	n, a := tree.(*ast.InsertStmt), p.newAnalysis(o)
	a.route.Pinned = write.route.Pinned
	a.inserted(n)
	a.needsOneShard("INSERT with a SELECT", "the rows would have to move between shards")
	err = a.finish(body)
	write.route, write.refusal = a.route, a.refusal
	return err
}

// inserted walks the values of an INSERT.
func (a *analysis) inserted(n *ast.InsertStmt) {
	if n.Select != nil {
		a.query(n.Select, nil)
	}
	for _, e := range slices.Concat(n.Lists...) {
		a.expressions(e, &scope{})
	}
	for _, assignment := range n.OnDuplicate {
		a.expressions(assignment, &scope{})
	}
}
