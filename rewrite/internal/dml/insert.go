// Package dml plans INSERT, REPLACE, LOAD DATA, UPDATE and DELETE, where they need no gather.
package dml

import (
	"cmp"
	"errors"
	"slices"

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
	b.Plan.ReadsClock = b.Plan.ReadsClock || text.Target.Definition.ReadsClock()
	switch {
	case text.Target.Whole() && keptInsert(b, text) == nil:
		return insertWhole(b, text, body)
	case text.IsListed && text.Target.Sharded() && b.HasSubquery(text.updates) && !text.hasSubqueryOutsideUpdates(b.SQL):
		return upsertWithSubqueries(b, text, body)
	case b.HasSubquery(body):
		return nil, errHasQuery(text)
	case !text.IsListed:
		return b.Unsupported("INSERT statements of this form"), nil
	}
	if err := screen.Values(b, body); err != nil {
		return nil, err
	}
	mutate, err := insertRows(b, text)
	if err != nil {
		return nil, err
	}
	return mutate, nil
}

func errHasQuery(text *InsertText) error {
	return plan.NeedsGather("INSERT with a SELECT into "+text.Target.Spelled, "the proxy must know each row before it can send it to its shards",
		"read the rows first, then insert them")
}

func insertRows(b *draft.Builder, text *InsertText) (*plan.Mutate, error) {
	t := text.Target.Table
	insert := &plan.Insert{
		Table: t, Rows: text.rows, Cells: text.Cells, Unlisted: text.Columns == nil, Returning: !text.Returning.Empty(),
		Replace: b.Is(0, "REPLACE"), Ignore: b.Mentions(text.Head, "IGNORE"), Upsert: !text.updates.Empty(),
		Triggered: b.Plan.Database.HasTriggers(t), Kept: keptInsert(b, text),
	}
	columns, err := addFields(insert, text.Columns, b.Dialect)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkIDUnread(b.SQL, text), checkKeysComeFirst(b, insert, text), planClashes(b, insert, columns), completeKept(b, insert, text, columns)); err != nil {
		return nil, err
	}
	for _, unique := range t.IDKeys() {
		insert.IDKeys = append(insert.IDKeys, keyOf(t.Definition, unique, columns))
	}
	insert.Head = plan.Join(syntax.Splice(text.Head), plan.SQL(" (%s) VALUES ", sqltext.QuoteNames(columns)))
	var aliasEdits []syntax.Edit
	for i := insert.Given; i < insert.Width && !text.aliasColumns.Empty(); i++ { // the alias must name the added columns too
		aliasEdits = append(aliasEdits, syntax.Insertion(text.aliasColumns.To, plan.SQL(", %s", draft.HiddenName(i))))
	}
	insert.Tail = syntax.Splice(syntax.Span(text.Tail.From, text.Returning.From), aliasEdits)
	if insert.Returning {
		insert.Returns = plan.Wrap(" ", plan.Source(text.Returning), "")
	}
	if t.Rule.Global {
		if err := freezeInsert(b, text); err != nil {
			return nil, err
		}
	}
	return &plan.Mutate{Input: insert}, planUpsert(b, insert, text, columns)
}

// addFields notes the columns whose values the proxy must know or make. It returns the client's columns, followed by those of them that it has left out.
func addFields(insert *plan.Insert, columns []string, dialect sqltext.Dialect) ([]string, error) {
	all := insert.Table.Definition.Columns
	for _, column := range all {
		if insert.Unlisted && !column.Invisible {
			columns = append(columns, column.Name)
		}
	}
	insert.Given = len(columns)
	for i := range all {
		field, needed, err := newField(insert, &all[i], dialect)
		if err != nil {
			return nil, draft.Final(err)
		}
		if !needed {
			continue
		}
		field.IsDefaultUnsure = field.Default != nil && MayMisstateDefault(field.Column, dialect)
		field.Index = schema.IndexOf(columns, field.Column.Name)
		if field.Index < 0 {
			field.Index, columns = len(columns), append(columns, field.Column.Name)
		}
		insert.Fields = append(insert.Fields, field)
	}
	slices.SortFunc(insert.Fields, func(a, b plan.Field) int { return a.Index - b.Index })
	insert.Width = len(columns)
	return columns, nil
}

// checkIDUnread refuses a row whose values refer to its AUTO_INCREMENT column.
func checkIDUnread(s *syntax.SQL, text *InsertText) error {
	id := text.Target.Definition.AutoIncrement()
	refersToID := func(value sqltext.Span) bool { return s.RefersTo(value, id.Name) }
	if id != nil && (refersToID(text.rows) || slices.ContainsFunc(text.Cells, refersToID)) {
		return wire.Refuse("a value that refers to "+id.Name, "the proxy generates it before the row is computed", "UPDATE the row afterwards")
	}
	return nil
}

// checkKeysComeFirst is for a statement that changes the session. Its keys are computed before all else, so they must not depend on that change.
func checkKeysComeFirst(b *draft.Builder, insert *plan.Insert, text *InsertText) error {
	if b.Plan.Effects == nil {
		return nil
	}
	rows, values := text.unfoldedRows(b.SQL), syntax.Span(text.Body, text.Tail.From)
	readsSession := func(row []sqltext.Span) bool {
		return slices.ContainsFunc(insert.Fields, func(f plan.Field) bool { return f.Index < len(row) && usesSessionValues(b.SQL, row[f.Index]) })
	}
	changesInValues := b.Mentions(values, ":=") || b.SetsInsertID > 0 && b.SetsInsertID < values.To
	if !slices.ContainsFunc(rows, readsSession) || len(rows) == 1 && !changesInValues {
		return nil
	}
	err := plan.NeedsGather("a key that reads what this statement assigns", "the proxy computes the keys first", "insert the rows one by one")
	if len(rows) > 1 && (insert.Upsert || insert.Triggered) { // a gather computes all the rows first too
		return draft.Final(err)
	}
	return err
}

func usesSessionValues(s *syntax.SQL, value sqltext.Span) bool {
	isVariable := func(t sqltext.Token) bool { return t.Kind == sqltext.UserVariable }
	return s.Mentions(value, "LAST_INSERT_ID") || slices.ContainsFunc(s.Tokens[value.From:value.To], isVariable)
}

func newField(insert *plan.Insert, column *schema.Column, dialect sqltext.Dialect) (field plan.Field, needed bool, err error) {
	t := insert.Table
	field = plan.Field{Column: column, Places: t.KeyedBy(column), IsID: column.AutoIncrement && !t.Whole(), IsPinned: insert.Kept != nil && isPinned(t, column)}
	switch {
	case t.IsKey(column) && column.Default != "":
		field.Default = plan.SQL("%s", column.Default)
	case t.Rule.Global && isVolatile(*column):
		field.Default, err = frozenDefault(column)
	case field.IsPinned && column.Default != "" && !MayMisstateDefault(column, dialect):
		field.Default = plan.SQL("%s", column.Default)
	}
	isRoot := t.Lineage != nil && column == t.Lineage.Root
	return field, t.IsKey(column) || field.IsID || field.IsPinned || isRoot || field.Default != nil, err
}

func freezeInsert(b *draft.Builder, text *InsertText) error {
	t := text.Target.Table
	if !text.updates.Empty() {
		if err := checkIgnore(b); err != nil {
			return draft.Final(err)
		}
	}
	for i, volatile := text.Head.To, hasVolatileDefault(t); volatile && i < len(b.Tokens); i++ {
		if b.Is(i, "DEFAULT") && (i >= text.Tail.From || b.Is(i+1, "(")) {
			return refuseCopies("a default that changes from call to call")
		}
	}
	inTail := freezeByRow(b, text.Tail, &resolve.Source{Alias: text.Target.Spelled, Table: t})
	return cmp.Or(draft.Final(inTail), freezeOnce(b, syntax.Span(text.Head.To, text.Tail.From)))
}

// insertWhole plans an INSERT that one shard does by itself, ids included.
func insertWhole(b *draft.Builder, text *InsertText, body sqltext.Span) (plan.Action, error) {
	write := &plan.Write{Returning: !text.Returning.Empty(), InsertID: plan.MaybeGenerated}
	switch id := text.Target.Definition.AutoIncrement(); {
	case id == nil && text.Target.Definition != nil && text.Target.Definition.Engine != "":
		write.InsertID = plan.NeverGenerated
	case id != nil && text.Columns != nil && schema.IndexOf(text.Columns, id.Name) < 0 && text.updates.Empty() && text.Returning.Empty():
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
