package resolve

import (
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/wire"
)

// information_schema is gathered: each database's shards list their own part of it, under logical names.

// A ListingKind says where the rows of a view of information_schema come from.
type ListingKind uint8

// The values of ListingKind.
const (
	OfDatabases ListingKind = iota + 1
	OfServer                // the same on all, and no secret
	WithoutRows             // for lack of anything that a client can have
)

var listingKinds = func() map[string]ListingKind {
	kinds := map[string]ListingKind{}
	for kind, names := range map[ListingKind]string{
		OfDatabases: `CHECK_CONSTRAINTS COLUMNS COLUMNS_EXTENSIONS KEY_COLUMN_USAGE PARAMETERS PARTITIONS REFERENTIAL_CONSTRAINTS
			ROUTINES SCHEMATA SCHEMATA_EXTENSIONS
			STATISTICS ST_GEOMETRY_COLUMNS TABLES TABLES_EXTENSIONS TABLE_CONSTRAINTS TABLE_CONSTRAINTS_EXTENSIONS TRIGGERS VIEWS VIEW_TABLE_USAGE`,
		OfServer: `CHARACTER_SETS COLLATIONS COLLATION_CHARACTER_SET_APPLICABILITY ENGINES GLOBAL_VARIABLES KEYWORDS PLUGINS SQL_FUNCTIONS
			ST_SPATIAL_REFERENCE_SYSTEMS ST_UNITS_OF_MEASURE`,
		WithoutRows: `APPLICABLE_ROLES COLUMN_PRIVILEGES COLUMN_STATISTICS ENABLED_ROLES EVENTS FILES
			SCHEMA_PRIVILEGES TABLESPACES TABLE_PRIVILEGES USER_PRIVILEGES`,
	} {
		for name := range strings.FieldsSeq(names) {
			kinds[name] = kind
		}
	}
	return kinds
}()

func (w *walker) findListing(src *Source) error {
	name := strings.ToUpper(src.Spelled)
	t := w.Catalog.Listings[strings.ToLower(name)]
	switch {
	case t == nil:
		return wire.Errorf(mysql.ER_UNKNOWN_TABLE, "Unknown table '%s' in information_schema", name)
	case listingKinds[name] == 0:
		return wire.Refuse("information_schema."+name, "it describes one server", "use SHOW, or query the server itself")
	case !w.Gathers:
		return plan.NeedsGather("information_schema in this statement", "its rows are brought together from the shards", "read it with a plain SELECT")
	}
	src.Table, src.Listing, src.Database = t, listingKinds[name], w.AnyDatabase()
	return src.Database.Unavailable
}
