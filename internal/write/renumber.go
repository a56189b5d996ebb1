package write

import (
	"fmt"
	"maps"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sequence"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Generated ids are written without a look at the other sites. If that takes long, as behind a lock, a client
// may give one of them meanwhile, and find no row. So the late statement looks, and yields: before its client hears of them, its rows get other ids.

// yield follows the write of rows whose ids are all generated.
func (in *insertion) yield(conns []*backend.Conn) error {
	var claims []plan.Claim
	for ids := in.ids; ids.Contested(); {
		if claims == nil {
			claims = in.generatedClaims()
		}
		contested, cause := in.contested(claims)
		if contested == nil {
			return nil
		}
		if !in.canRenumber() {
			return in.withdraw(conns, claims, cause)
		}
		first, err := ids.First, error(nil)
		if ids, err = in.takeIDs(sequence.Request{Count: in.Batch.NewIDs}); err == nil {
			err = in.renumber(conns, contested, ids.First-first)
		}
		if err != nil {
			return in.withdraw(conns, claims, err)
		}
		claims = contested
	}
	return nil
}

// canRenumber reports whether the rows' ids decide neither their sites, nor what the client or a trigger has seen.
func (in *insertion) canRenumber() bool {
	return !in.Returning && !in.Triggered && !in.Table.IsKey(in.Table.Definition.AutoIncrement())
}

func (in *insertion) generatedClaims() (claims []plan.Claim) {
	column := in.Table.Definition.AutoIncrement()
	for _, part := range in.Batch.Parts {
		for _, row := range part.Rows {
			claims = append(claims, plan.Claim{ID: column.ID(schema.Constant{Magnitude: in.ids.First + uint64(row-1)*in.ids.Step}), Site: part.Site})
		}
	}
	return claims
}

// contested returns the claims that must get other ids, and why. Clients compute a plain INSERT's ids from the first, so those change together.
func (in *insertion) contested(claims []plan.Claim) ([]plan.Claim, error) {
	p := in.probe(claims)
	p.written, p.generated = true, true
	found, err := p.run()
	if err != nil {
		return claims, err
	}
	if len(found) == 0 {
		return nil, nil
	}
	given := slices.Concat(slices.Collect(maps.Values(found))...)
	cause := p.duplicateOf(in.Table.IDKeys()[0], string(p.column.AppendID(nil, given[0])))
	if in.Ignore || in.Upsert { // a row with another of the ids may not be this statement's
		claims = slices.DeleteFunc(slices.Clone(claims), func(claim plan.Claim) bool { return !slices.Contains(given, claim.ID) })
	}
	return claims, cause
}

// renumber raises the ids of some rows, and of their claims.
func (in *insertion) renumber(conns []*backend.Conn, claims []plan.Claim, by uint64) error {
	column := in.Table.Definition.AutoIncrement()
	assignments := fmt.Sprintf("%s = %[1]s + %d", sqltext.QuoteName(column.Name), by)
	for _, other := range in.Table.Definition.Columns {
		if other.StampsUpdates {
			assignments += fmt.Sprintf(", %s = %[1]s", sqltext.QuoteName(other.Name))
		}
	}
	if err := in.changeOwn(conns, claims, func(_, rows string) string { return "UPDATE " + rows + " SET " + assignments }); err != nil {
		return err
	}
	storedID := column.ID(schema.Constant{Magnitude: in.storedID})
	for i := range claims {
		if claims[i].ID == storedID {
			in.storedID += by
		}
		claims[i].ID += schema.ID(by)
	}
	return nil
}

// withdraw fails the statement, which may have been committed already.
func (in *insertion) withdraw(conns []*backend.Conn, claims []plan.Claim, cause error) error {
	if in.undoable {
		return cause
	}
	if !in.Replace && !in.Upsert && in.changeOwn(conns, claims, func(table, rows string) string { return "DELETE " + table + " FROM " + rows }) == nil {
		return cause
	}
	return wire.Errorf(mysql.ER_ERROR_DURING_COMMIT, "The rows have been written, but their ids could not be checked against the other shards: %v", cause)
}

// changeOwn runs a statement on the rows that have some claims' ids, at their own sites.
func (in *insertion) changeOwn(conns []*backend.Conn, claims []plan.Claim, statement func(table, rows string) string) error {
	for i, part := range in.Batch.Parts {
		var ids []schema.ID
		for _, claim := range claims {
			if claim.Site == part.Site {
				ids = append(ids, claim.ID)
			}
		}
		table := sqltext.QuoteName(in.Table.NameAt(part.Site))
		for chunk := range slices.Chunk(ids, idsPerQuery) {
			if err := conns[i].Exec(backend.Unguarded(statement(table, withIDs(in.Table, table, chunk)))); err != nil {
				return err
			}
		}
	}
	return nil
}
