// Package dml plans INSERT, REPLACE, LOAD DATA, UPDATE and DELETE, where they need no gather.
package dml

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// Insert plans an INSERT or a REPLACE.
func Insert(b *draft.Builder) (plan.Action, error) {
	if err := b.CheckWritable(); err != nil {
		return nil, err
	}
	text, err := ReadInsert(b)
	if err != nil {
		return nil, err
	}
	if err := draft.CheckUsable(b.Plan.Database, text.Target.Table, text.Target.Spelled); err != nil {
		return nil, err
	}
	body := syntax.Span(text.Head.To, len(b.Tokens))
	b.Plan.ReadsClock = text.Target.Definition.ReadsClock()
	switch {
	case text.Target.Whole():
		return insertWhole(b, text, body)
	case b.HasSubquery(body):
		return nil, plan.NeedsGather("INSERT with a SELECT into "+text.Target.Spelled, "the proxy must know each row before it can send it to its shards", "read the rows first, then insert them")
	case !text.listed:
		return b.Unsupported("INSERT statements of this form"), nil
	}
	if err := screen.Values(b, body); err != nil {
		return nil, err
	}
	return insertRows(b, text)
}

func insertRows(builder *draft.Builder, text *InsertText) (plan.Action, error) {
	t := text.Target.Table
	insert := &plan.Insert{
		Table: t, Rows: text.rows, Cells: text.Cells, Unlisted: text.Columns == nil, Returning: text.returning,
		Replace: builder.Is(0, "REPLACE"), Ignore: builder.Mentions(text.Head, "IGNORE"), Upsert: !text.updates.Empty(),
	}
	if id := t.Definition.AutoIncrement(); id != nil {
		for _, value := range append(builder.Split(text.rows), text.Cells...) {
			if builder.RefersTo(value, id.Name) {
				return nil, wire.Refuse("a value that refers to "+id.Name, "the proxy generates it before the row is computed", "UPDATE the row afterwards")
			}
		}
	}
	columns := text.Columns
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
	if err := planClashes(builder, insert, columns); err != nil {
		return nil, err
	}
	for _, unique := range t.IDKeys() {
		insert.IDKeys = append(insert.IDKeys, keyOf(t.Definition, unique, columns))
	}

	insert.Head = plan.Join(syntax.Splice(text.Head), plan.SQL(" (%s) VALUES ", sqltext.QuoteNames(columns)))
	var aliasEdits []syntax.Edit
	if open := text.tail.From + 2; text.alias != "" && builder.Is(open, "(") { // the alias must name the added columns too
		for i := insert.Given; i < insert.Width; i++ {
			aliasEdits = append(aliasEdits, syntax.Insertion(builder.After(open)-1, plan.SQL(", %s", draft.HiddenName(i))))
		}
	}
	insert.Tail = syntax.Splice(text.tail, aliasEdits)
	if t.Rule.Global {
		if err := freezeInsert(builder, text); err != nil {
			return nil, err
		}
	}
	return &plan.Mutate{Input: insert}, planUpdates(builder, insert, text)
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

func freezeInsert(b *draft.Builder, text *InsertText) error {
	t := text.Target.Table
	if !text.updates.Empty() {
		if err := checkIgnore(b); err != nil {
			return err
		}
	}
	for i, volatile := text.Head.To, hasVolatileDefault(t); volatile && i < len(b.Tokens); i++ {
		if b.Is(i, "DEFAULT") && (i >= text.tail.From || b.Is(i+1, "(")) {
			return refuseCopies("a default that changes from call to call")
		}
	}
	return cmp.Or(freezeOnce(b, syntax.Span(text.Head.To, text.tail.From)), freezeByRow(b, text.tail, &resolve.Source{Alias: text.Target.Spelled, Table: t}))
}

// planUpdates lets ON DUPLICATE KEY UPDATE give the key or the id only the old row's value or the new row's.
// Both are on the shard already, and below the counter.
func planUpdates(b *draft.Builder, insert *plan.Insert, text *InsertText) error {
	t := text.Target.Table
	insert.MissesParents = checksParentsFirst(b.Plan.Database, t)
	for _, assignment := range b.Split(text.updates) {
		equals := b.Find(assignment, "=", ":=")
		column := t.Definition.Column(b.Name(equals - 1))
		if column == nil {
			continue
		}
		origin := originOf(b.SQL, syntax.Span(equals+1, assignment.To), column, text)
		if insert.MissesParents && origin != oldRow && isInForeignKey(b.Plan.Database, t, column) {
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
		insert.Immobile = Immobility(b.Plan.Database, t.Definition)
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

func originOf(s *syntax.SQL, value sqltext.Span, column *schema.Column, text *InsertText) origin {
	from := oldRow
	if s.Is(value.From, "VALUES", "VALUE", "LAST_INSERT_ID") && s.After(value.From+1) == value.To {
		if !s.Is(value.From, "LAST_INSERT_ID") {
			from = newRow
		}
		value = s.Inside(value.From + 1)
	}
	if s.IsQualifier(value.From) {
		if text.alias != "" && strings.EqualFold(s.Name(value.From), text.alias) {
			from = newRow
		}
		value.From += 2
	}
	renamed := text.alias != "" && s.Is(text.tail.From+2, "(")
	if value.To-value.From != 1 || !s.IsName(value.From) || !strings.EqualFold(s.Name(value.From), column.Name) || renamed {
		return elsewhere
	}
	return from
}

// insertWhole plans an INSERT that one shard does by itself, ids included.
func insertWhole(b *draft.Builder, text *InsertText, body sqltext.Span) (plan.Action, error) {
	write := &plan.Write{Returning: text.returning, InsertID: plan.MaybeGenerated}
	switch id := text.Target.Definition.AutoIncrement(); {
	case id == nil && text.Target.Definition != nil && text.Target.Definition.Engine != "":
		write.InsertID = plan.NeverGenerated
	case id != nil && text.Columns != nil && schema.IndexOf(text.Columns, id.Name) < 0 && text.updates.Empty() && !text.returning:
		write.InsertID = plan.AlwaysGenerated
	}
	holders := text.Target.Holders
	if !b.HasSubquery(body) {
		return draft.WriteTree(plan.Route{Pinned: holders}, write, nil), screen.Values(b, body)
	}
	before := len(b.Plan.Substitutions)
	action, err := insertSources(b, write, holders, body)
	if !errors.Is(err, syntax.ErrNotParsed) {
		return action, err
	}
	b.Plan.Substitutions = b.Plan.Substitutions[:before]
	holders, refusal := screen.JudgeTokens(b, body, holders, false)
	if refusal != nil {
		return b.Unparsed(refusal), nil
	}
	return draft.WriteTree(plan.Route{Pinned: holders}, write, nil), nil
}

// insertSources routes an INSERT into a table on the given shard by the tables that it reads.
func insertSources(b *draft.Builder, write *plan.Write, holders schema.ShardSet, body sqltext.Span) (plan.Action, error) {
	q, err := resolve.Statement(b, syntax.Span(0, b.Find(body, "RETURNING")), body)
	if err != nil {
		return nil, err
	}
	r, err := route.Of(q)
	if err != nil {
		return nil, err
	}
	r.Route.Pinned.Unite(&holders)
	r.NeedsOneShard("INSERT with a SELECT", "the rows would have to move between shards")
	return draft.WriteTree(r.Route, write, r.Refusal), nil
}
