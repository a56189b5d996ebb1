// Package draft holds the plan that is being made, and what every kind of statement needs for it:
// databases and tables by their names, the user's rights, guards, substitutions and session effects.
package draft

import (
	"errors"
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/syntax"
)

// SubstitutePhysical is Substitute for the name of a physical table, which SQL that is planned again must not have.
func (b *Builder) SubstitutePhysical(tokens sqltext.Span, with plan.Template) {
	b.Plan.Substitutions = append(b.Plan.Substitutions, plan.Substitution{Span: tokens, With: with, Physical: true})
}

// A Builder is the plan of one statement while it is being made, with all that it may depend on.
type Builder struct {
	*syntax.SQL
	Catalog *schema.Catalog
	Session *session.State
	Plan    *plan.Plan

	Gathers   bool               // the statement is to run on copies of its tables
	Defining  bool               // a view, which may read any table that its shard has a part of
	Databases []*schema.Database // that it has named so far

	SetsInsertID          int           // the first token at which it calls LAST_INSERT_ID(expr), or 0
	Functions             *Dependencies // of the stored ones that it calls, or nil
	Triggered             bool
	KeyedByPrograms       *schema.Table // see Dependencies.MeetsKeys
	ProgramsReadKeyChecks bool
	WrittenByTriggers     []*schema.Table

	// These plan another statement, such as one in a stored program, and describe the columns of such a query.
	Build    func(*Builder) (*plan.Plan, error)
	Describe func(*Builder) []Selected
}

// Selected is a column of a query's result.
type Selected struct {
	Tokens sqltext.Span // empty if it comes from a *
	IsKey  bool         // in every row it is the shard key of a row that the query reads
}

// For starts an empty plan of another statement, for the same catalog and session.
func (b *Builder) For(s *sqltext.Statement) *Builder {
	other := New(s, b.Catalog, b.Session)
	other.Build, other.Describe = b.Build, b.Describe
	return other
}

// New starts an empty plan.
func New(s *sqltext.Statement, catalog *schema.Catalog, session *session.State) *Builder {
	return &Builder{SQL: syntax.New(s), Catalog: catalog, Session: session, Plan: &plan.Plan{Reusable: true}}
}

// Final returns an error that asks for no gather, where none can help.
func Final(err error) error {
	if needed, ok := errors.AsType[*plan.GatherNeeded](err); ok {
		return needed.Why
	}
	return err
}

// Complete returns the plan, with the given action.
func (b *Builder) Complete(action plan.Action) *plan.Plan {
	b.Plan.Action = action
	if b.Plan.Database == nil {
		b.Plan.Database = b.AnyDatabase()
	}
	slices.SortFunc(b.Plan.Substitutions, func(x, y plan.Substitution) int {
		if x.Span.From == y.Span.From && x.Physical != y.Physical { // a part's name covers the database's before it
			if x.Physical {
				return -1
			}
			return 1
		}
		return x.Span.From - y.Span.From
	})
	return b.Plan
}

// Guard makes the plan hold only for statements with the same literal at token i.
func (b *Builder) Guard(i int) {
	b.Plan.Guards = append(b.Plan.Guards, plan.Guard{Token: i, Text: string(b.Bytes(b.Tokens[i]))})
}

// Substitute has the shards get a template in the place of some tokens, wherever those are copied.
func (b *Builder) Substitute(span sqltext.Span, with plan.Template) {
	b.Plan.Substitutions = append(b.Plan.Substitutions, plan.Substitution{Span: span, With: with})
}

// Unsupported is Unparsed for a kind of statement that the proxy does not know.
func (b *Builder) Unsupported(construct string) plan.Action {
	return b.Unparsed(wire.Refuse(construct, "the proxy cannot tell what they would do on each shard", "run them on the shards directly"))
}

// Unparsed drops what has been planned, and returns the action that refuses the statement.
func (b *Builder) Unparsed(refusal error) plan.Action {
	b.Plan.Reusable, b.Plan.Direct, b.Plan.Substitutions, b.Plan.Effects, b.Functions = false, nil, nil, nil, nil
	return &plan.Unparsed{Refusal: Final(refusal)}
}
