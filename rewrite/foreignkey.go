package rewrite

import (
	"fmt"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// foreignKeys judges the references among the clauses of CREATE or ALTER TABLE. It returns the
// edits that leave out those which are not to be enforced, and those that leave out all, for a trial.
func (p *planner) foreignKeys(define *plan.Define, clauses []sqltext.Span) (final, trial []edit, err error) {
	var leftOut, all []sqltext.Span
	for _, clause := range clauses {
		if open := p.Skip(clause.From+1, "COLUMN"); p.Is(clause.From, "ADD") && p.Is(open, "(") {
			moreFinal, moreTrial, err := p.foreignKeys(define, p.Split(p.Inside(open)))
			if err != nil {
				return nil, nil, err
			}
			final, trial = append(final, moreFinal...), append(trial, moreTrial...)
			continue
		}
		if p.dropsUnenforced(define.Table, clause) {
			leftOut = append(leftOut, clause)
		}
		references := p.Find(clause, "REFERENCES")
		if references == clause.To {
			continue
		}
		key, parent, tokens, err := p.readForeignKey(clause, references)
		if err == nil {
			err = checkAtRest(parent)
		}
		if err != nil {
			return nil, nil, err
		}
		all = append(all, tokens)
		if err := define.Table.CanEnforce(key, parent); err == nil {
			if p.isForeignKey(clause) || p.enforcesReferences() {
				define.AddedKeys = append(define.AddedKeys, key)
			}
			continue
		} else if !define.Table.Rule.UnenforcedForeignKeys {
			return nil, nil, err
		}
		leftOut = append(leftOut, tokens)
		define.LeftOut = append(define.LeftOut, fmt.Sprintf("The foreign key from %s (%s) to %s could cross shards, so it and its index are left out",
			define.Name, strings.Join(key.Columns, ", "), key.Parent))
	}
	return append(final, removals(clauses, leftOut)...), append(trial, removals(clauses, all)...), nil
}

// enforcesReferences reports whether the servers make a foreign key of a REFERENCES in a column's definition.
func (p *planner) enforcesReferences() bool { return p.Dialect.MariaDB || p.Dialect.Version >= 90000 }

func (p *planner) isForeignKey(clause sqltext.Span) bool {
	return p.HasPhrase(p.Find(clause, "FOREIGN"), "FOREIGN", "KEY") && p.Find(clause, "FOREIGN") < clause.To
}

// dropsUnenforced reports whether a clause drops a foreign key that was left out.
func (p *planner) dropsUnenforced(t *schema.Table, clause sqltext.Span) bool {
	if !t.Rule.UnenforcedForeignKeys || t.Definition == nil || !p.HasPhrase(clause.From, "DROP", "FOREIGN", "KEY") {
		return false
	}
	return !t.Definition.HasForeignKey(p.Name(clause.To - 1))
}

// readForeignKey reads a FOREIGN KEY clause, or the REFERENCES in a column's definition, and returns its tokens too.
func (p *planner) readForeignKey(clause sqltext.Span, references int) (key schema.ForeignKey, parent *schema.Table, tokens sqltext.Span, err error) {
	name, err := p.tableAt(references + 1)
	if err != nil {
		return key, nil, tokens, err
	}
	p.nameOfPart(name, partName)
	key.Parent, tokens = name.spelled, span(references, name.to)
	if p.Is(name.to, "(") {
		key.ParentColumns, tokens.To = p.names(name.to), p.After(name.to)
	} else if name.Definition != nil {
		key.ParentColumns = name.Definition.Primary
	}
	if p.Is(tokens.To, "MATCH") {
		tokens.To += 2
	}
	for ; p.Is(tokens.To, "ON") && p.Is(tokens.To+1, "UPDATE", "DELETE") && tokens.To+2 < clause.To; tokens.To += 3 {
		key.Follows = key.Follows || p.HasPhrase(tokens.To+1, "UPDATE", "CASCADE")
		key.Clears = key.Clears || p.Is(tokens.To+2, "SET")
		if p.Is(tokens.To+2, "SET", "NO") {
			tokens.To++
		}
	}
	if p.isForeignKey(clause) {
		key.Columns, tokens = p.names(p.Find(clause, "(")), clause
	} else {
		column := p.Skip(p.Skip(p.Skip(p.Skip(clause.From, "ADD"), "MODIFY"), "CHANGE"), "COLUMN")
		key.Columns, tokens.To = []string{p.Name(column)}, min(tokens.To, clause.To)
	}
	return key, name.Table, tokens, nil
}

// names returns the list of names in the parentheses at token i.
func (p *planner) names(i int) (names []string) {
	for _, item := range p.Split(p.Inside(i)) {
		names = append(names, p.Name(item.From))
	}
	return names
}

// removals returns edits that cut parts out of a list of clauses, and with a whole clause its comma.
func removals(clauses, parts []sqltext.Span) (edits []edit) {
	kept := false
	for i, clause := range clauses {
		if len(parts) == 0 || !clause.Contains(parts[0]) {
			kept = true
			continue
		}
		part := parts[0]
		switch parts = parts[1:]; {
		case part != clause:
			kept = true
		case kept:
			part.From--
		case i < len(clauses)-1:
			part.To++
		}
		edits = append(edits, edit{part, plan.SQL(" ")})
	}
	return edits
}
