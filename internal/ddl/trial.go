package ddl

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A trial is a change made to a scratch table with at most one row.
// The server thus settles what the SQL means: types, inherited collations, keys, and whether it copies the rows.
type trial struct {
	targets []*target // that it stands for
	err     error     // with which the server has turned the change down

	before, after         *schema.Definition
	textBefore, textAfter string // in a form that is the same for equal tables
	traits                traits // only if the statement may use defaults
	hadRow, copies        bool
}

// tryOutNew checks the table that CREATE TABLE would make against its rule, and returns it.
func (c *change) tryOutNew(d *plan.Define, t *target) (*schema.Table, error) {
	s := c.scratchFor(t)
	err := s.drop()
	if err != nil {
		return nil, err
	}
	defer func() { _ = s.drop() }() // the next trial drops one that is left
	_, err = s.alter(s.statement(d), d.Name)
	if err != nil {
		return nil, err
	}
	made, err := s.definition()
	if err != nil {
		return nil, err
	}
	made.Name = d.Name
	table := d.Table.With(made)
	return table, validate(c.Plan.Database, table)
}

// tryOut makes the trial of ALTER TABLE. It fails only if it could not be made.
func (c *change) tryOut(d *plan.Define, r *trial) (err error) {
	t := withFirst(r.targets, func(t *target) bool { return t.hasRows })[0]
	s := c.scratchFor(t)
	defer func() { _ = s.drop() }()
	err = s.createLike()
	if err == nil {
		r.before, r.textBefore, err = s.describe()
	}
	var rows uint64
	if err == nil && t.hasRows {
		rows, err = s.copyRows(r.before, "LIMIT 1")
	}
	if err != nil {
		return err
	}
	r.hadRow = rows > 0
	rows, r.err = s.alter(s.statement(d), d.Name)
	if r.err != nil {
		return nil
	}
	r.copies = rows > 0
	r.after, r.textAfter, err = s.describe()
	if err == nil && d.UsesDefaults {
		r.traits, err = t.on.traitsOf(s.name)
	}
	return err
}

var scratchNames = regexp.MustCompile("CONSTRAINT `(?:[^`]|``)+`|" + plan.TrialTable + `\w*|(?m:,$)`)

func (s *scratch) describe() (d *schema.Definition, text string, err error) {
	text, err = s.of.on.look(s.name)
	if err != nil {
		return nil, "", err
	}
	lines := strings.Split(scratchNames.ReplaceAllString(text, ""), "\n")
	slices.Sort(lines)
	d, err = s.definition()
	return d, strings.Join(lines, "\n"), err
}

// needsRehearsal reports whether some row may defeat the change.
func (r *trial) needsRehearsal(d *plan.Define) bool {
	return d.JudgesRows || r.copies || !r.hadRow || slices.ContainsFunc(d.Redefined, func(column plan.Redefinition) bool {
		was, is := r.before.Column(column.Old), r.after.Column(column.New)
		return was == nil || is == nil || !keepsValues(was, is)
	})
}

// keepsValues reports whether a column that a server changes in place takes all that it had, and tells the same values apart.
func keepsValues(was, is *schema.Column) bool {
	return was.Type == is.Type && was.Collation == is.Collation && (is.Nullable || !was.Nullable) && !was.Generated && !is.Generated
}

// A ban refuses a change if the table has rows of some kind.
type ban struct {
	condition string
	refusal   error
}

// bans checks the changed table against its rule, and returns what that forbids for some rows.
func (r *trial) bans(database *schema.Database, d *plan.Define) (bans []ban, err error) {
	old, changed := r.tables(d)
	err = validate(database, changed)
	if err != nil || old.Whole() {
		return nil, err
	}
	bans, err = r.familyBans(database, d)
	if err != nil {
		return nil, err
	}
	for i, level := range old.Levels() {
		if level.Key != nil {
			bans = append(bans, keyBans(d.Name, level.KeyRole(), level.Key, changed.Levels()[i].Key)...)
		}
	}
	id := r.after.AutoIncrement()
	if id == nil || r.before.AutoIncrement() != nil && r.before.Column(id.Name) != nil {
		return bans, nil
	}
	var numbered string
	if r.before.Column(id.Name) != nil {
		numbered = "IFNULL(" + sqltext.QuoteName(id.Name) + ", 0) = 0"
	}
	return append(bans, ban{cmp.Or(numbered, "TRUE"),
		wire.Refuse("adding AUTO_INCREMENT while "+d.Name+" has rows", "each shard would number its own", "declare it when the table is created")}), nil
}
