package dml

import (
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// Immobility returns why a table's rows cannot change site, or nil. unchecked says that the proxy does the work of foreign keys.
func Immobility(database *schema.Database, t *schema.Table, unchecked bool) error {
	d := t.Definition
	if database.HasTriggers(t) {
		return wire.Refuse("moving a row of "+d.Name+" to another shard or physical table", "its triggers would see a DELETE and an INSERT",
			"delete the row and insert it anew")
	}
	for _, key := range database.References(d.Name) {
		if key.Acts() && !unchecked {
			return wire.Refuse("moving a row of "+d.Name+" to another shard or physical table", "a foreign key would cascade, or set NULL",
				"insert the new row, update those that refer to it, then delete the old one")
		}
	}
	return nil
}

// This file plans what writes need to keep unique keys that the shards cannot: a table's IDKeys, and those in which a row may meet a stray.

// keyOf returns a unique key as the rows of an INSERT with the given columns have it.
func keyOf(d *schema.Definition, unique schema.Unique, columns []string) plan.Key {
	key := plan.KeyOf(d, unique)
	for i, part := range key.Parts {
		key.Parts[i].Index = schema.IndexOf(columns, part.Column.Name)
	}
	return key
}

// hasPlainID reports whether the table's one IDKey is its id alone.
func hasPlainID(t *schema.Table) bool {
	keys := t.IDKeys()
	return keys != nil && keys[0].IsSingle()
}

// changesIDKey reports whether a new value of a column can change a row in one of the table's IDKeys.
func changesIDKey(t *schema.Table, assigned *schema.Column) bool {
	return slices.ContainsFunc(t.IDKeys(), func(unique schema.Unique) bool {
		key := plan.KeyOf(t.Definition, unique)
		return key.Vague || slices.ContainsFunc(key.Parts, func(part plan.KeyPart) bool { return part.Column == assigned || part.Column.StampsUpdates })
	})
}

// checksParentsFirst reports whether a server may look for a new row's sharded parent before it finds that the id is taken. It starts with the primary key.
func checksParentsFirst(database *schema.Database, t *schema.Table) bool {
	keys, d := t.IDKeys(), t.Definition
	if keys == nil || len(keys) == 1 && keys[0].Name == "PRIMARY" && d.Column(d.Primary[0]).AutoIncrement {
		return false
	}
	return slices.ContainsFunc(d.ForeignKeys, func(key schema.ForeignKey) bool { return database.Table(key.Parent).Sharded() })
}

// isInForeignKey reports whether a column is on either side of one.
func isInForeignKey(database *schema.Database, t *schema.Table, column *schema.Column) bool {
	for _, key := range database.References(t.Name()) {
		if schema.IndexOf(key.ParentColumns, column.Name) >= 0 {
			return true
		}
	}
	return slices.ContainsFunc(t.Definition.ForeignKeys, func(key schema.ForeignKey) bool { return schema.IndexOf(key.Columns, column.Name) >= 0 })
}

// Watch notes which new values of an UPDATE's target must be read back, to find the rows that it collides with.
// With follows set, they also tell the row from all others.
func Watch(target *plan.Target, t *schema.Table, follows bool) {
	changes := func(column *schema.Column) bool { return changesIDKey(t, column) }
	if target.Moves && t.IDKeys() != nil || slices.ContainsFunc(target.Assigned, changes) {
		target.Claims, target.Watched = true, []*schema.Column{t.Definition.AutoIncrement()}
	}
	watch := func(column *schema.Column) {
		if !slices.Contains(target.Watched, column) {
			target.Watched = append(target.Watched, column)
		}
	}
	for _, unique := range t.LooseUniques() {
		for _, part := range plan.KeyOf(t.Definition, unique).Parts {
			watch(part.Column)
		}
	}
	identity := t.Definition.PrimaryParts()
	for _, column := range t.Definition.StoredColumns() {
		if follows && (identity == nil && column.Type != "json" || slices.ContainsFunc(identity, func(p schema.Part) bool { return p.Column == column })) {
			watch(column)
		}
	}
}

// demandedOf returns the one token that the WHERE of an UPDATE of one table demands a column to equal, if it plainly does.
// Some ORMs assign every column, the id too.
func demandedOf(sql *syntax.SQL, column *schema.Column, s *resolve.Block) sqltext.Span {
	where := sql.Clause("WHERE")
	where.From++
	if len(s.Sources) > 1 || sql.Find(where, "OR", "XOR", "||", "BETWEEN", "CASE", ":=") < where.To {
		return sqltext.Span{}
	}
	for from := where.From; from < where.To; {
		to := sql.Find(syntax.Span(from, where.To), "AND")
		if sql.IsQualifier(from) {
			from += 2
		}
		if to-from == 3 && sql.IsName(from) && strings.EqualFold(sql.Name(from), column.Name) && sql.Is(from+1, "=") {
			return syntax.Span(from+2, to)
		}
		from = to + 1
	}
	return sqltext.Span{}
}
