package ddl

import (
	"slices"
	"strconv"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/physical"
	"shardgate/rewrite/internal/syntax"
)

// foreignKeys judges the references among the clauses of CREATE or ALTER TABLE. It returns the
// edits that leave out those which are not to be enforced, and those that leave out all, for a trial.
func foreignKeys(b *draft.Builder, define *plan.Define, clauses []sqltext.Span) (final, trial []syntax.Edit, err error) {
	var leftOut, all []sqltext.Span
	for _, clause := range clauses {
		if open := b.Skip(clause.From+1, "COLUMN"); b.Is(clause.From, "ADD") && b.Is(open, "(") {
			moreFinal, moreTrial, err := foreignKeys(b, define, b.Split(b.Inside(open)))
			if err != nil {
				return nil, nil, err
			}
			final, trial = append(final, moreFinal...), append(trial, moreTrial...)
			continue
		}
		if dropsUnenforced(b.SQL, define.Table, clause) {
			leftOut, define.ForgottenKeys = append(leftOut, clause), append(define.ForgottenKeys, b.Name(clause.To-1))
		}
		references := b.Find(clause, "REFERENCES")
		if references == clause.To {
			continue
		}
		key, parent, tokens, err := readForeignKey(b, define.Table, clause, references)
		if err == nil {
			err = draft.CheckAtRest(parent)
		}
		if err != nil {
			return nil, nil, err
		}
		all = append(all, tokens)
		isReal := isForeignKey(b.SQL, clause) || enforcesReferences(b.SQL)
		if !define.Table.Crosses(key, parent) || !define.Table.Rule.UnenforcedForeignKeys || b.Session.OnlyProvesKeys {
			if isReal {
				define.AddedKeys = append(define.AddedKeys, key)
			}
			continue
		}
		if isReal && key.Name == "" {
			key.Name = nextKeyName(define)
		}
		leftOut, define.LeftOut = append(leftOut, tokens), append(define.LeftOut, key)
	}
	return append(final, removals(clauses, leftOut)...), append(trial, removals(clauses, all)...), nil
}

// nextKeyName returns the name that one server would give to a further foreign key.
func nextKeyName(define *plan.Define) string {
	prefix, keys := define.Name+"_ibfk_", slices.Concat(define.Table.LeftOut, define.LeftOut)
	if define.Table.Definition != nil {
		keys = append(keys, define.Table.Definition.ForeignKeys...)
	}
	last := 0
	for _, key := range keys {
		if n, err := strconv.Atoi(strings.TrimPrefix(key.Name, prefix)); err == nil && strings.HasPrefix(key.Name, prefix) {
			last = max(last, n)
		}
	}
	return prefix + strconv.Itoa(last+1)
}

// enforcesReferences reports whether the servers make a foreign key of a REFERENCES in a column's definition.
func enforcesReferences(s *syntax.SQL) bool { return s.Dialect.MariaDB || s.Dialect.Version >= 90000 }

func isForeignKey(s *syntax.SQL, clause sqltext.Span) bool {
	return s.HasPhrase(s.Find(clause, "FOREIGN"), "FOREIGN", "KEY") && s.Find(clause, "FOREIGN") < clause.To
}

// dropsUnenforced reports whether a clause drops a foreign key that was left out.
func dropsUnenforced(s *syntax.SQL, t *schema.Table, clause sqltext.Span) bool {
	name := s.Name(clause.To - 1)
	if t.Definition == nil || t.Definition.HasForeignKey(name) {
		return false
	}
	isRemembered := slices.ContainsFunc(t.LeftOut, func(key schema.ForeignKey) bool { return strings.EqualFold(key.Name, name) })
	if s.HasPhrase(clause.From, "DROP", "FOREIGN", "KEY") {
		return isRemembered || t.Rule.UnenforcedForeignKeys
	}
	return isRemembered && s.HasPhrase(clause.From, "DROP", "CONSTRAINT")
}

// readForeignKey reads a FOREIGN KEY clause, or the REFERENCES in a column's definition, and returns its tokens too.
func readForeignKey(
	b *draft.Builder, child *schema.Table, clause sqltext.Span, references int,
) (key schema.ForeignKey, parent *schema.Table, tokens sqltext.Span, err error) {
	name, err := b.TableAt(references + 1)
	if err != nil {
		return key, nil, tokens, err
	}
	if child.MatchesPartsOf(name.Table) {
		physical.NameOfPart(b, name, physical.PartName)
	} else {
		physical.NameOfPart(b, name, physical.FirstPartName)
	}
	key.Parent, tokens = name.Spelled, syntax.Span(references, name.To)
	if b.Is(name.To, "(") {
		key.ParentColumns, tokens.To = b.NamesAt(name.To), b.After(name.To)
		if child.IsApartFrom(name.Table) {
			spellAsParent(b, name.Definition, name.To)
		}
	} else if name.Definition != nil {
		key.ParentColumns = name.Definition.Primary
	}
	if b.Is(tokens.To, "MATCH") {
		tokens.To += 2
	}
	for ; b.Is(tokens.To, "ON") && b.Is(tokens.To+1, "UPDATE", "DELETE") && tokens.To+2 < clause.To; tokens.To += 3 {
		action, words := &key.OnDelete, b.Name(tokens.To+2)
		if b.Is(tokens.To+1, "UPDATE") {
			action = &key.OnUpdate
		}
		if b.Is(tokens.To+2, "SET", "NO") {
			tokens.To++
			words += " " + b.Name(tokens.To+2)
		}
		*action = schema.Action(strings.ToUpper(words))
	}
	if isForeignKey(b.SQL, clause) {
		key.Columns, tokens = b.NamesAt(b.Find(clause, "(")), clause
		if at := b.Find(clause, "FOREIGN"); b.Is(at-2, "CONSTRAINT") {
			key.Name = b.Name(at - 1)
		} else if b.Dialect.MariaDB && b.IsName(at+2) && b.Is(at+3, "(") {
			key.Name = b.Name(at + 2)
		}
	} else {
		column := b.Skip(b.Skip(b.Skip(b.Skip(clause.From, "ADD"), "MODIFY"), "CHANGE"), "COLUMN")
		key.Columns, tokens.To = []string{b.Name(column)}, min(tokens.To, clause.To)
	}
	if !b.Is(name.To, "(") && b.Dialect.MariaDB { // which takes the columns of the same names
		key.ParentColumns = key.Columns
	}
	return key, name.Table, tokens, nil
}

// spellAsParent gives the columns in a list the letter case that a shard which has their table would.
func spellAsParent(b *draft.Builder, parent *schema.Definition, open int) {
	for _, item := range b.Split(b.Inside(open)) {
		if column := parent.Column(b.Name(item.From)); column != nil && column.Name != b.Name(item.From) && sqltext.IsASCII([]byte(column.Name)) {
			b.Substitute(syntax.Span(item.From, item.From+1), plan.SQL(" %s", sqltext.QuoteName(column.Name)))
		}
	}
}

// removals returns edits that cut parts out of a list of clauses, and with a whole clause its comma.
func removals(clauses, parts []sqltext.Span) (edits []syntax.Edit) {
	kept := false
	for i, clause := range clauses {
		if len(parts) == 0 || !clause.Contains(parts[0]) {
			kept = true
			continue
		}
		part := parts[0]
		parts = parts[1:]
		switch {
		case part != clause:
			kept = true
		case kept:
			part.From--
		case i < len(clauses)-1:
			part.To++
		}
		edits = append(edits, syntax.Replace(part, plan.SQL(" ")))
	}
	return edits
}
