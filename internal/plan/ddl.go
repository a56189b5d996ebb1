package plan

import (
	"strings"
	"time"

	"shardgate/internal/schema"
)

// Define is DDL on one table that every shard holding it gets, or on tables that one shard holds.
type Define struct {
	action
	Table *schema.Table
	Name  string // as the statement spells it
	Verb  DefineVerb

	// Wait is the time for which it may wait for locks, if it says so itself, as it can on MariaDB.
	Wait *time.Duration

	Trial Gap // the same change, with a gap for the name of a scratch table; not for a whole one that is renamed or new
	Mock  Gap // the same with its foreign keys, for a table of a mock-up

	// For CREATE TABLE.
	Collate   Gap             // the statement, with a gap for the option COLLATE, if the table would take that from its database
	Fill      *Fill           // for a table that is made empty, and then filled
	Like      *Like           // if the definition must be written out
	Replaces  Template        // for CREATE OR REPLACE: the statement without those words
	Model     schema.ShardSet // the one shard that has the tables which it names, if the others must copy its definition
	ReadsRows bool            // its shard fills it, and so may wait for locks of rows

	Alteration

	NamesKeys   bool // the table is split, and its foreign keys have other names in each part
	RestartsIDs bool
	LeftOut     []schema.ForeignKey // that the shards will not get; one without a name is none that a server would make
}

// Gap is SQL that lacks a piece which is known only when it runs.
type Gap struct{ Before, After Template }

// Around returns the SQL with the piece.
func (g Gap) Around(piece string) Template { return Join(g.Before, SQL(" %s ", piece), g.After) }

// Alteration is what the text of ALTER TABLE, CREATE INDEX or DROP INDEX tells of its effect.
type Alteration struct {
	// Lenient is the statement without its demand for an algorithm, which a shard may be unable to meet by its table's history.
	Lenient Template

	JudgesRows   bool // rows may defeat it, even if a server does not copy them
	OnlyIndexes  bool // it changes no answer, so the table need not be held meanwhile
	OnlyUniques  bool // the same, but that some of the indexes are unique
	OnlyKeys     bool // it adds foreign keys, and does nothing else
	OnlyProves   bool // it is to fail as it would, but to change nothing
	TogglesKeys  bool // it is DISABLE KEYS or ENABLE KEYS, which InnoDB ignores
	Renames      bool // it may give a column another name
	UsesDefaults bool // its result may depend on the defaults of a database or a server

	Redefined     []Redefinition
	Renamed       []Redefinition // by CHANGE or RENAME COLUMN
	Dropped       []string       // columns
	NewNames      []Redefinition // of tables, in turn
	AddedKeys     []schema.ForeignKey
	DroppedKeys   []string
	ForgottenKeys []string // those that it drops of the keys that were left out
	Constraints   []string // the names that it gives
}

// NewNameOf returns the name that a column has after the change.
func (a *Alteration) NewNameOf(column string) string {
	for _, r := range a.Renamed {
		if strings.EqualFold(r.Old, column) {
			return r.New
		}
	}
	return column
}

// FinalName returns the name that a table has after the change.
func (a *Alteration) FinalName(table string) string {
	for _, r := range a.NewNames {
		if strings.EqualFold(r.Old, table) {
			table = r.New
		}
	}
	return table
}

// Like is CREATE TABLE ... LIKE.
type Like struct {
	Head  Template // the statement up to the new table's name
	Model *schema.Table
}

// Redefinition is the names of a column or a table before and after a change.
type Redefinition struct{ Old, New string }

// DefineVerb says what a Define does to its table.
type DefineVerb uint8

// The values of DefineVerb.
const (
	Alter DefineVerb = iota
	Create
	Truncate
)

// TrialTable is the name of the scratch table on which DDL is tried.
const TrialTable = schema.OwnPrefix + "trial"

// Drop removes tables, which may live on different shards.
type Drop struct {
	action
	Tables    []*schema.Table
	Names     []string // as the statement spells them
	IfExists  bool
	Temporary bool
}

// Fill is the second half of CREATE TABLE ... SELECT.
type Fill struct{ Head, Query Template }

// Program creates or drops a procedure, a function or a trigger.
type Program struct {
	action
	Kind, Name string // such as "PROCEDURE", and the name as the statement spells it
	Shards     schema.ShardSet
	Purges     bool // all other shards must lose theirs of that name
	HasText    bool // it declares strings, whose character set may be that of its database

	Tables []*schema.Table // that gain or lose the trigger, unless they are whole
}

// Maintain is ANALYZE, CHECK or OPTIMIZE TABLE.
type Maintain struct {
	action
	Tables []*schema.Table
	SQL    []Template // for each

	Rebuilds bool // it is OPTIMIZE
}
