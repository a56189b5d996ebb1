package catalog

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
)

// Profile is what the first server that was reached says of itself. It stands for all.
type Profile struct {
	Greeting  string // the version, as the server's own greeting spells it
	Dialect   sqltext.Dialect
	Collation byte // the default

	listings map[string]*schema.Table
	charsets [256]map[string]string          // a session's variables, by the collation that its client logs in with
	sessions atomic.Pointer[sessionDefaults] // of any database
	paddings sync.Map
}

func readProfile(ctx context.Context, shard *backend.Shard) (*Profile, error) {
	var version, serverCollation string
	if err := shard.Control().QueryRowContext(ctx, "SELECT VERSION(), @@global.collation_server").Scan(&version, &serverCollation); err != nil {
		return nil, err
	}
	var major, minor, patch int
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch); err != nil {
		return nil, fmt.Errorf("%s has the version %q: %w", shard, version, err)
	}
	const utf8mb4GeneralCI = 45
	p := &Profile{Greeting: version, Collation: utf8mb4GeneralCI}
	p.Dialect = sqltext.Dialect{Version: major*10000 + minor*100 + patch, MariaDB: strings.Contains(version, "MariaDB")}
	if p.Dialect.MariaDB && major == 10 {
		p.Greeting = "5.5.5-" + version
	}
	err := listAll(ctx, shard, "SELECT ID, COLLATION_NAME, CHARACTER_SET_NAME FROM information_schema.COLLATIONS", nil, func(row []string) {
		id, err := strconv.ParseUint(row[0], 10, 8)
		if err != nil {
			return // a login has one byte for it
		}
		if row[1] == serverCollation {
			p.Collation = byte(id)
		}
		p.charsets[id] = map[string]string{
			"character_set_client": sqltext.QuoteText(row[2]), "character_set_results": session.ResultsCharset(row[2], uint16(id), p.Dialect),
			"collation_connection": sqltext.QuoteText(row[1]),
		}
	})
	if err == nil {
		p.listings, err = readListings(ctx, shard)
	}
	return p, err
}

// readListings describes the views of information_schema. Their columns' lengths and NOT NULL are not to be trusted.
func readListings(ctx context.Context, shard *backend.Shard) (map[string]*schema.Table, error) {
	all := map[string]*schema.Table{}
	return all, listAll(ctx, shard, "SELECT TABLE_NAME, "+columnFacts+
		" FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = 'information_schema' ORDER BY TABLE_NAME, ORDINAL_POSITION", nil, func(row []string) {
		name := strings.ToLower(row[0])
		if all[name] == nil {
			all[name] = &schema.Table{Holders: schema.Only(schema.Home), Definition: &schema.Definition{Name: row[0]}}
		}
		d := all[name].Definition
		addColumn(d, row[1:])
		c := &d.Columns[len(d.Columns)-1]
		c.Nullable, c.Default = true, ""
		if c.Type == "varchar" && c.Length < 256 || c.Type == "enum" || c.Type == "set" {
			c.Length = max(c.Length, 256)
			c.Type, c.Declared = "varchar", fmt.Sprintf("varchar(%d)", c.Length)
		}
	})
}

// charsetFor takes an unknown collation for the default one, as a server does.
func (p *Profile) charsetFor(collation byte) map[string]string {
	if values := p.charsets[collation]; values != nil {
		return values
	}
	return p.charsets[p.Collation]
}

// Padding returns the weight with which a collation fills up the shorter of two strings
// before comparing them, which is empty if it does not. It refuses a collation whose order
// does not follow from WEIGHT_STRING.
func (c *Cluster) Padding(ctx context.Context, collation string, shard *backend.Shard) ([]byte, error) {
	p := c.tracker.catalog.Profile()
	if known, ok := p.paddings.Load(collation); ok {
		return known.([]byte), nil
	}
	charset, _, _ := strings.Cut(collation, "_")
	text := func(s string) string {
		return fmt.Sprintf("CONVERT('%s' USING %s) COLLATE %s", s, sqltext.QuoteName(charset), sqltext.QuoteName(collation))
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var pads, oneLevel bool
	var space []byte
	query := fmt.Sprintf("SELECT %s = %s, WEIGHT_STRING(%s) = CONCAT(WEIGHT_STRING(%[1]s), WEIGHT_STRING(%[4]s)), WEIGHT_STRING(%[5]s)",
		text("a"), text("a "), text("ab"), text("b"), text(" "))
	if err := shard.Control().QueryRowContext(ctx, query).Scan(&pads, &oneLevel, &space); err != nil {
		return nil, shard.Unavailable(err)
	}
	canBePadded := oneLevel && len(space) > 0
	if pads && !canBePadded || !pads && p.Dialect.MariaDB {
		return nil, plan.NeedsGather("ordering by text in "+collation+" over several shards", "the proxy cannot compare it as the server does",
			"add COLLATE with another collation, or restrict the shard key to one shard")
	}
	if !pads {
		space = nil
	}
	p.paddings.Store(collation, space)
	return space, nil
}
