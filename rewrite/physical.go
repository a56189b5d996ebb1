package rewrite

import (
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// The shards know a split table only by the names of its parts. In a query, a part gets the table's name as its alias.

func partName(t *schema.Table) plan.Template { return plan.Template{{Kind: plan.PartName, Table: t}} }

func firstPartName(t *schema.Table) plan.Template {
	return plan.Template{{Kind: plan.FirstPartName, Table: t}}
}

// storedName returns the name of a table on a shard.
func storedName(t *schema.Table, spelled string) plan.Template {
	if t.Split != nil {
		return partName(t)
	}
	return plan.SQL("%s", sqltext.QuoteName(spelled))
}

func (p *planner) substitutePhysical(tokens sqltext.Span, with plan.Template) {
	p.plan.Substitutions = append(p.plan.Substitutions, plan.Substitution{Span: tokens, With: with, Physical: true})
}

// nameOfPart puts a part's name in the place of a table's, if that is split.
func (p *planner) nameOfPart(name tableName, part func(*schema.Table) plan.Template) {
	if name.Split != nil {
		p.substitutePhysical(span(name.from, name.to), part(name.Table))
	}
}

// aliasPart puts a part in the place of a split table in a FROM clause.
func (p *planner) aliasPart(src *source, part plan.Template) {
	m := p.mentionOf(src)
	tokens, with := span(m.name.From, m.partitions.To), plan.Join(part, plan.Wrap(" ", plan.Source(m.partitions), ""))
	if !src.aliased && !src.takesNoAlias {
		with = plan.Wrap("", with, " AS "+sqltext.QuoteName(src.spelled)+" ")
	}
	if p.Is(src.at-1, "TABLE") && !p.Dialect.MariaDB { // which is left to reject it
		tokens.From, with = tokens.From-1, plan.Wrap("SELECT * FROM ", with, "")
	}
	p.substitutePhysical(tokens, with)
}

// nameParts does that for all that the walk has found.
func (a *analysis) nameParts() {
	for _, src := range a.sources {
		if src.table == nil || src.table.Split == nil {
			continue
		}
		if src.at == 0 {
			a.fail(errNotParsed)
			return
		}
		a.aliasPart(src, partName(src.table))
		a.fail(a.checkPartsUnnamed(src.table, src.takesNoAlias))
		for _, r := range a.references {
			if owner, _ := r.scope.resolve(r.Name); src.takesNoAlias && owner == src && r.Name.Table.O != "" {
				a.requalified = append(a.requalified, requalify(src.table, a.endOfName(r.at)-3))
			}
		}
		if src.takesNoAlias {
			edits, err := a.requalifyAll(src.table, src.spelled, a.clause("RETURNING"))
			a.requalified = append(a.requalified, edits...)
			a.fail(err)
		}
	}
}

// checkPartsUnnamed refuses a CTE that a shard would take for a part of a table and, where that takes no alias, such a qualifier.
func (p *planner) checkPartsUnnamed(t *schema.Table, takesNoAlias bool) error {
	for i := range p.Tokens {
		if (p.mayDefineCTE(i) || takesNoAlias && p.IsName(i) && p.Is(i+1, ".")) && t.HasPart(p.Name(i)) {
			return wire.Refuse("the name "+p.Name(i)+" in this statement", "the split of "+t.Name()+" has it for a physical table", "choose another")
		}
	}
	return nil
}

func (p *planner) mayDefineCTE(i int) bool {
	return p.Is(i-1, "WITH", "RECURSIVE", ",") && p.IsName(i) && (p.HasPhrase(i+1, "AS", "(") || p.Is(i+1, "(") && p.HasPhrase(p.After(i+1), "AS", "("))
}

func requalify(t *schema.Table, at int) edit {
	return edit{span(at, at+1), plan.Wrap(" ", partName(t), "")}
}

// requalifyAll returns the edits for the columns that a table's name qualifies, in a span where it can mean no other.
func (p *planner) requalifyAll(t *schema.Table, spelled string, within sqltext.Span) (edits []edit, err error) {
	returning := p.Find(p.All(), "RETURNING")
	for i := within.From; i < within.To; i++ {
		if !p.IsName(i) || !p.Is(i+1, ".") || p.Is(i+3, ".") || !p.isSameName(p.Name(i), spelled) {
			continue
		}
		if i > returning && (!p.Is(i-1, "RETURNING", ",", ".") || i+3 < len(p.Tokens) && !p.Is(i+3, ",", "AS")) {
			return nil, wire.Refuse(spelled+" before a column in an expression of RETURNING", "the table is split, and the result would be named after a physical one",
				"leave out the table's name")
		}
		edits = append(edits, requalify(t, i))
	}
	return edits, nil
}

// nameInsertedPart is nameOfPart for the target of an INSERT, which can have no alias.
func (p *planner) nameInsertedPart(text *insertText) error {
	if text.target.Split == nil {
		return nil
	}
	if err := p.checkPartsUnnamed(text.target.Table, true); err != nil {
		return err
	}
	p.nameOfPart(text.target, partName)
	rest := span(text.head.To, len(p.Tokens))
	if p.hasSubquery(rest) {
		rest.From = p.onDuplicate()
	}
	edits, err := p.requalifyAll(text.target.Table, text.target.spelled, rest)
	for _, e := range edits {
		p.substitutePhysical(e.span, e.with)
	}
	return err
}

// nameFirstParts lets a shard accept the query of a view or a new table, of which it needs only the columns.
func (p *planner) nameFirstParts(d *schema.Database, query sqltext.Span) error {
	for at := range tableNames(p.Statement, query) {
		next := p.endOfName(at)
		src := &source{at: at, spelled: p.Name(next - 1)}
		t := d.Table(src.spelled)
		if hider, _ := p.temporary(d, src.spelled); t.Split == nil || hider != nil || p.Is(next, "(") {
			continue
		}
		if err := p.checkPartsUnnamed(t, false); err != nil {
			return err
		}
		for i := query.From; i < query.To; i++ {
			if p.mayDefineCTE(i) && strings.EqualFold(p.Name(i), src.spelled) {
				return refuseCTEName(src.spelled)
			}
		}
		if p.Is(next, "PARTITION") {
			next = p.After(next + 1)
		}
		src.aliased = p.IsName(next) && !isKeywordAfterTable(p.Statement, next) &&
			!p.Is(next, "INNER", "CROSS", "LEFT", "RIGHT", "NATURAL", "GROUP", "WINDOW", "ORDER", "LIMIT", "OFFSET", "FETCH", "FOR", "LOCK", "USE", "IGNORE", "FORCE", "WITH")
		p.noteSplit(t)
		p.aliasPart(src, firstPartName(t))
	}
	return nil
}
