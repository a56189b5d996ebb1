package ddl

import (
	"cmp"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
)

// The shards need not have the same foreign keys: a table that is whole on one may refer to a global table.

// A reference is a foreign key as one shard has it.
type reference struct {
	child, name, parent string   // the child is empty if it is in another database
	columns             []string // of the parent
}

// relatives returns the other tables that a server locks for DDL on the target.
func (t *target) relatives() []string {
	tables := slices.Clone(t.parents)
	for _, key := range t.children {
		if key.child != "" {
			tables = append(tables, key.child)
		}
	}
	return tables
}

// findRelatives notes the foreign keys around each target. added are those that the targets are about to get.
func (c *change) findRelatives(targets []*target, added []schema.ForeignKey) error {
	return c.wait.patiently(func(int) error {
		return cmp.Or(guard.Each(c.shards, func(_ int, on *shardConn) error {
			keys, err := on.readReferences()
			for _, t := range targets {
				if err == nil && t.on == on {
					err = t.noteRelatives(keys, added)
				}
			}
			return err
		})...)
	})
}

func (t *target) noteRelatives(keys []reference, added []schema.ForeignKey) error {
	t.parents, t.children = nil, nil
	var parents []string
	for _, key := range keys {
		switch isChild, isParent := strings.EqualFold(key.child, t.name), strings.EqualFold(key.parent, t.name); {
		case isChild && !isParent:
			parents = append(parents, key.parent)
		case isParent && !isChild:
			t.children = append(t.children, key)
		}
	}
	for _, key := range added {
		parents = append(parents, t.parentAt(key))
	}
	for _, parent := range parents {
		definition, err := t.on.look(parent) // a key can outlive its parent
		if err != nil {
			return err
		} else if definition != "" {
			t.parents = append(t.parents, parent)
		}
	}
	return nil
}

// parentAt returns the physical table that a new foreign key of a target leads to.
func (t *target) parentAt(key schema.ForeignKey) string {
	if parent := t.on.job.Plan.Database.Table(key.Parent); parent.Split != nil {
		return parent.NameAt(t.table.ParentSite(t.site, parent))
	}
	return key.Parent
}

// readReferences returns the foreign keys that lead to a shard's tables.
func (on *shardConn) readReferences() (keys []reference, err error) {
	rows, err := on.ask("SELECT TABLE_NAME, CONSTRAINT_NAME, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME, ORDINAL_POSITION " +
		"FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = DATABASE() AND REFERENCED_TABLE_SCHEMA = DATABASE() ORDER BY 1, 2, 5" + allRows)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		if row[4] == "1" || keys == nil {
			keys = append(keys, reference{child: row[0], name: row[1], parent: row[2]})
		}
		last := &keys[len(keys)-1]
		last.columns = append(last.columns, row[3])
	}
	strangers, err := on.readStrangers()
	return append(keys, strangers...), err
}

// readStrangers returns those from other databases, which only InnoDB's own list shows to an account without rights there.
func (on *shardConn) readStrangers() (keys []reference, err error) {
	view := "information_schema.INNODB_FOREIGN"
	if on.job.Statement.Dialect.MariaDB {
		view = "information_schema.INNODB_SYS_FOREIGN"
	}
	rows, err := on.ask("SELECT ID, SUBSTRING_INDEX(REF_NAME, '/', -1), REF_COL_NAME FROM " + view + " JOIN " + view + "_COLS USING (ID) " +
		"WHERE SUBSTRING_INDEX(REF_NAME, '/', 1) = DATABASE() AND SUBSTRING_INDEX(FOR_NAME, '/', 1) != DATABASE() ORDER BY ID, POS" + allRows)
	if backend.Blame(err) != nil { // any other error is for want of the grant PROCESS
		return nil, err
	}
	for _, row := range rows {
		if keys == nil || keys[len(keys)-1].name != row[0] {
			keys = append(keys, reference{name: row[0], parent: row[1]})
		}
		last := &keys[len(keys)-1]
		last.columns = append(last.columns, row[2])
	}
	return keys, nil
}

// survives reports whether a change of its parent surely leaves a foreign key its columns and its index.
func (key reference) survives(before, after *schema.Definition) bool {
	for _, name := range key.columns {
		was, is := before.Column(name), after.Column(name)
		if was == nil || is == nil || was.Declared != is.Declared || was.Collation != is.Collation || was.Nullable != is.Nullable {
			return false
		}
	}
	serves := func(index []string) bool {
		return len(index) >= len(key.columns) && slices.EqualFunc(index[:len(key.columns)], key.columns, strings.EqualFold)
	}
	return slices.ContainsFunc(after.Indexes, serves) || !slices.ContainsFunc(before.Indexes, serves)
}

// withFirst moves the first target that a test picks to the front, where its failure changes nothing.
func withFirst(targets []*target, mayFail func(*target) bool) []*target {
	i := slices.IndexFunc(targets, mayFail)
	if i <= 0 {
		return targets
	}
	return slices.Concat(targets[i:i+1], targets[:i], targets[i+1:])
}
