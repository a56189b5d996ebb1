// Package physical translates between the name of a split table and those of its physical tables.
package physical

import (
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// The shards know a split table only by the names of its parts. In a query, a part gets the table's name as its alias.

// PartName stands for the physical table at the site that gets the SQL.
func PartName(t *schema.Table) plan.Template { return plan.Template{{Kind: plan.PartName, Table: t}} }

// FirstPartName stands for the first physical table on the shard that gets the SQL.
func FirstPartName(t *schema.Table) plan.Template {
	return plan.Template{{Kind: plan.FirstPartName, Table: t}}
}

// StoredName returns the name of a table on a shard.
func StoredName(t *schema.Table, spelled string) plan.Template {
	if t.Split != nil {
		return PartName(t)
	}
	return plan.SQL("%s", sqltext.QuoteName(spelled))
}

// NameOfPart puts a part's name in the place of a table's, if that is split.
func NameOfPart(b *draft.Builder, name draft.TableName, part func(*schema.Table) plan.Template) {
	if name.Split != nil {
		b.SubstitutePhysical(syntax.Span(name.From, name.To), part(name.Table))
	}
}

// AliasPart puts a part in the place of a split table in a FROM clause.
func AliasPart(b *draft.Builder, src syntax.TableRef, part plan.Template) {
	m := b.MentionOf(src)
	tokens, with := syntax.Span(m.Name.From, m.Partitions.To), plan.Join(part, plan.Wrap(" ", plan.Source(m.Partitions), ""))
	if !src.Aliased && !src.TakesNoAlias {
		with = plan.Wrap("", with, " AS "+sqltext.QuoteName(src.Spelled)+" ")
	}
	if b.Is(src.At-1, "TABLE") && !b.Dialect.MariaDB { // which is left to reject it
		tokens.From, with = tokens.From-1, plan.Wrap("SELECT * FROM ", with, "")
	}
	b.SubstitutePhysical(tokens, with)
}

// CheckPartsUnnamed refuses a CTE that a shard would take for a part of a table and, where that takes no alias, such a qualifier.
func CheckPartsUnnamed(s *syntax.SQL, t *schema.Table, takesNoAlias bool) error {
	for i := range s.Tokens {
		if (s.MayDefineCTE(i) || takesNoAlias && s.IsName(i) && s.Is(i+1, ".")) && t.HasPart(s.Name(i)) {
			return wire.Refuse("the name "+s.Name(i)+" in this statement", "the split of "+t.Name()+" has it for a physical table", "choose another")
		}
	}
	return nil
}

// Requalify returns the edit that puts a part's name at a token.
func Requalify(t *schema.Table, at int) syntax.Edit {
	return syntax.Replace(syntax.Span(at, at+1), plan.Wrap(" ", PartName(t), ""))
}

// RequalifyAll returns the edits for the columns that a table's name qualifies, in a span where it can mean no other.
func RequalifyAll(b *draft.Builder, t *schema.Table, spelled string, within sqltext.Span) (edits []syntax.Edit, err error) {
	returning := b.Find(b.All(), "RETURNING")
	for i := within.From; i < within.To; i++ {
		if !b.IsName(i) || !b.Is(i+1, ".") || b.Is(i+3, ".") || !b.IsSameName(b.Name(i), spelled) {
			continue
		}
		if i > returning && (!b.Is(i-1, "RETURNING", ",", ".") || i+3 < len(b.Tokens) && !b.Is(i+3, ",", "AS")) {
			return nil, wire.Refuse(spelled+" before a column in an expression of RETURNING",
				"the table is split, and the result would be named after a physical one",
				"leave out the table's name")
		}
		edits = append(edits, Requalify(t, i))
	}
	return edits, nil
}

// NameFirstParts lets a shard accept the query of a view or a new table, of which it needs only the columns.
func NameFirstParts(b *draft.Builder, d *schema.Database, query sqltext.Span) error {
	for at := range syntax.TableNames(b.Statement, query) {
		next := b.EndOfName(at)
		src := syntax.TableRef{At: at, Spelled: b.Name(next - 1)}
		t := d.Table(src.Spelled)
		if hider, _ := b.Temporary(d, src.Spelled); t.Split == nil || hider != nil || b.Is(next, "(") {
			continue
		}
		if err := CheckPartsUnnamed(b.SQL, t, false); err != nil {
			return err
		}
		for i := query.From; i < query.To; i++ {
			if b.MayDefineCTE(i) && strings.EqualFold(b.Name(i), src.Spelled) {
				return draft.RefuseCTEName(src.Spelled)
			}
		}
		if b.Is(next, "PARTITION") {
			next = b.After(next + 1)
		}
		src.Aliased = b.IsName(next) && !syntax.IsKeywordAfterTable(b.Statement, next) &&
			!b.Is(next, "INNER", "CROSS", "LEFT", "RIGHT", "NATURAL", "SET",
				"GROUP", "WINDOW", "ORDER", "LIMIT", "OFFSET", "FETCH", "FOR", "LOCK", "USE", "IGNORE", "FORCE", "WITH")
		b.NoteSplit(t)
		AliasPart(b, src, FirstPartName(t))
	}
	return nil
}
