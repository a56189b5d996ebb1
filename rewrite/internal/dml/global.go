package dml

import (
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
)

// The copies of a global table stay identical because they all get the same SQL, in the
// same order, with one NOW(). This file takes chance out of that SQL.

func refuseCopies(construct string) error {
	return plan.NeedsGather(construct+" in a write to a global table", "its copies could come to differ", "compute the values first, then write them")
}

// freeze replaces each UUID() and RAND() in a span by the given templates, and refuses whatever else varies.
func freeze(b *draft.Builder, within sqltext.Span, uuid, random plan.Template) error {
	for i := within.From; i < within.To; i++ {
		if b.Tokens[i].Kind == sqltext.SystemVariable {
			return refuseCopies("a system variable")
		}
		class, call := b.Call(i)
		switch {
		case class != sqltext.Volatile:
		case b.HasPhrase(i, "UUID", "(", ")") && uuid != nil:
			b.Substitute(call, uuid)
		case b.HasPhrase(i, "RAND", "(", ")") && random != nil:
			b.Substitute(call, random)
		default:
			return refuseCopies("this use of " + strings.ToUpper(b.Name(i)) + "()")
		}
	}
	return nil
}

// freezeOnce is freeze for expressions that are evaluated once: the proxy makes their values.
func freezeOnce(b *draft.Builder, within sqltext.Span) error {
	return freeze(b, within, plan.Template{{Kind: plan.NewUUID}}, plan.Template{{Kind: plan.NewRandom}})
}

// freezeByRow is freeze for expressions that are evaluated for each row of a table:
// their values are hashed from a fresh seed and the row's primary key. row may be nil.
func freezeByRow(b *draft.Builder, within sqltext.Span, row *resolve.Source) error {
	if row == nil || row.Definition().Primary == nil {
		return freeze(b, within, nil, nil)
	}
	var key []string
	for _, name := range row.Definition().Primary {
		key = append(key, "HEX(CAST("+sqltext.QuoteName(row.Alias)+"."+sqltext.QuoteName(name)+" AS BINARY))")
	}
	digits := plan.Wrap("SHA2(CONCAT_WS(' ', ", plan.Template{{Kind: plan.NewSeed}}, ", "+strings.Join(key, ", ")+"), 256)")
	uuid := plan.Wrap("INSERT(INSERT(INSERT(INSERT(LEFT(", digits, ", 36), 9, 1, '-'), 14, 2, '-4'), 19, 2, '-8'), 24, 1, '-')")
	random := plan.Wrap("(CONV(LEFT(", digits, ", 13), 16, 10) / POW(16, 13))")
	return freeze(b, within, uuid, random)
}

// checkIgnore refuses IGNORE where a foreign key could stop a row on one shard and let it go on another.
func checkIgnore(b *draft.Builder) error {
	if i := b.Find(b.All(), "IGNORE"); i == len(b.Tokens) || b.Is(i+1, "INDEX", "KEY") {
		return nil
	}
	d := b.Plan.Database
	for _, t := range d.Tables {
		if t.Definition != nil && !t.Rule.Global &&
			slices.ContainsFunc(t.Definition.ForeignKeys, func(key schema.ForeignKey) bool { return d.Table(key.Parent).Rule.Global }) {
			return refuseCopies("IGNORE, while other tables have foreign keys to global ones,")
		}
	}
	return nil
}

func isVolatile(column schema.Column) bool {
	s := ReadDefault(&column)
	return s.Calls(s.All(), sqltext.Volatile) || s.Calls(s.All(), sqltext.Session)
}

func hasVolatileDefault(t *schema.Table) bool {
	return slices.ContainsFunc(t.Definition.Columns, isVolatile)
}

// frozenDefault returns a column's default with the proxy's own values for UUID() and RAND().
func frozenDefault(column *schema.Column) (plan.Template, error) {
	p := draft.New(ReadDefault(column), nil, nil)
	if p.Calls(p.All(), sqltext.Session) {
		return nil, refuseCopies("a default that reads the session")
	}
	if err := freezeOnce(p, p.All()); err != nil {
		return nil, err
	}
	var t plan.Template
	var done int32
	for _, sub := range p.Plan.Substitutions {
		t = plan.Join(t, plan.SQL("%s", p.Text[done:p.Tokens[sub.Span.From].Start]), sub.With)
		done = p.Tokens[sub.Span.To-1].End
	}
	return plan.Wrap("(", plan.Join(t, plan.SQL("%s", p.Text[done:])), ")"), nil
}
