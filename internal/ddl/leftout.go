package ddl

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// This file remembers the foreign keys that are left out under `foreign_keys: unenforced`, so that they can be added when that is removed.

func editLeftOut(j *job.Job, edit func(catalog.LeftOut)) error {
	return persistently(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
		defer cancel()
		return j.Cluster().EditLeftOut(ctx, edit)
	})
}

// noteLeftOut follows a change that has succeeded.
func (c *change) noteLeftOut(d *plan.Define) {
	for _, key := range d.LeftOut {
		c.warn(fmt.Sprintf("The foreign key from %s (%s) to %s could cross shards, so it and its index are left out",
			d.Name, strings.Join(key.Columns, ", "), key.Parent))
	}
	if d.Verb == plan.Create && d.Table.Definition != nil { // IF NOT EXISTS has found it
		return
	}
	err := editLeftOut(c.Job, func(all catalog.LeftOut) { applyToLeftOut(all, d) })
	if err != nil {
		c.warn(fmt.Sprintf("The record of the foreign keys that are left out lacks this change: %v", err))
	}
}

func applyToLeftOut(all catalog.LeftOut, d *plan.Define) {
	table := strings.ToLower(d.Name)
	if d.Verb == plan.Create {
		delete(all, table)
	}
	all[table] = slices.DeleteFunc(all[table], func(key schema.ForeignKey) bool {
		isDropped := func(column string) bool { return schema.IndexOf(d.Dropped, column) >= 0 }
		return schema.IndexOf(d.ForgottenKeys, key.Name) >= 0 || slices.ContainsFunc(key.Columns, isDropped) || slices.ContainsFunc(d.AddedKeys, key.JoinsLike)
	})
	renamed := func(columns []string) (names []string) {
		for _, name := range columns {
			names = append(names, d.NewNameOf(name))
		}
		return names
	}
	moved := catalog.LeftOut{}
	for name, keys := range all {
		for i := range keys {
			if name == table {
				keys[i].Columns = renamed(keys[i].Columns)
			}
			if strings.EqualFold(keys[i].Parent, table) {
				keys[i].ParentColumns = renamed(keys[i].ParentColumns)
			}
			keys[i].Parent = d.FinalName(keys[i].Parent)
		}
		if name == table {
			keys = append(keys, slices.DeleteFunc(slices.Clone(d.LeftOut), func(key schema.ForeignKey) bool { return key.Name == "" })...)
		}
		final := strings.ToLower(d.FinalName(name))
		moved[final] = append(moved[final], keys...)
	}
	clear(all)
	maps.Copy(all, moved)
}

// forgetLeftOut follows DROP TABLE. A record that stays does no harm, as the next CREATE TABLE replaces it.
func forgetLeftOut(j *job.Job, tables []*schema.Table) {
	_ = editLeftOut(j, func(all catalog.LeftOut) {
		for _, t := range tables {
			if j.Cluster().Now().Database.Table(t.Name()).Definition == nil {
				delete(all, strings.ToLower(t.Name()))
			}
		}
	})
}

// AddingLeftOut returns the statement that gives a table the foreign keys which it lacks of those that were left out, or "".
func AddingLeftOut(t *schema.Table, keys []schema.ForeignKey) string {
	var clauses []string
	for _, key := range keys {
		if slices.ContainsFunc(t.Definition.ForeignKeys, key.JoinsLike) {
			continue
		}
		name := key.Name
		for t.Definition.HasForeignKey(name) { // a server has numbered the other keys without this one
			name += "0"
		}
		clause := fmt.Sprintf("ADD CONSTRAINT %s FOREIGN KEY (%s) REFERENCES %s (%s)",
			sqltext.QuoteName(name), sqltext.QuoteNames(key.Columns), sqltext.QuoteName(key.Parent), sqltext.QuoteNames(key.ParentColumns))
		clauses = append(clauses, clause+actionClause("DELETE", key.OnDelete)+actionClause("UPDATE", key.OnUpdate))
	}
	if clauses == nil {
		return ""
	}
	return "ALTER TABLE " + sqltext.QuoteName(t.Name()) + " " + strings.Join(clauses, ", ")
}

func actionClause(event string, action schema.Action) string {
	if !action.Changes() && action != "RESTRICT" && action != "NO ACTION" { // no server has seen the client's words
		return ""
	}
	return " ON " + event + " " + string(action)
}
