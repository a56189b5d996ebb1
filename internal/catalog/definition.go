package catalog

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// isHiddenIndex is a condition on STATISTICS. Each server skips the other's comment.
const isHiddenIndex = "/*!80000 IS_VISIBLE = 'NO' OR */ /*M!100600 IGNORED = 'YES' OR */ FALSE"

// ReadDefinitions describes one table of a shard or, if only is empty, all. They are keyed in lower case.
func ReadDefinitions(ctx context.Context, shard *backend.Shard, only string) (map[string]*schema.Definition, error) {
	all := map[string]*schema.Definition{}
	actions := map[[2]string]schema.ForeignKey{} // by table and constraint
	for _, part := range []struct {
		columns, view, order string
		use                  func(d *schema.Definition, row []string)
	}{
		{"ENGINE", "TABLES WHERE TABLE_SCHEMA", "", func(d *schema.Definition, row []string) { d.Engine = row[0] }},
		{columnFacts, "COLUMNS WHERE TABLE_SCHEMA", ", ORDINAL_POSITION", addColumn},
		{"INDEX_NAME, COLUMN_NAME, SUB_PART, /*!80013 EXPRESSION, */ ''", "STATISTICS WHERE NON_UNIQUE = 0 AND TABLE_SCHEMA", ", INDEX_NAME, SEQ_IN_INDEX", addUniquePart},
		{
			"SEQ_IN_INDEX, IF(SUB_PART IS NULL AND COLLATION = 'A', COLUMN_NAME, NULL), INDEX_NAME, IF(" + isHiddenIndex + ", NULL, COLUMN_NAME), INDEX_TYPE",
			"STATISTICS WHERE INDEX_TYPE IN ('BTREE', 'FULLTEXT') AND TABLE_SCHEMA", ", INDEX_NAME, SEQ_IN_INDEX", func(d *schema.Definition, row []string) {
				if row[4] == "FULLTEXT" {
					d.HasFullText = true
					return
				}
				addIndexPart(d, row[:2])
				if row[0] == "1" {
					noteIDIndex(d, row[2], row[3])
				}
			},
		},
		{
			"CONSTRAINT_NAME, REFERENCED_TABLE_NAME, UPDATE_RULE, DELETE_RULE", "REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA", "",
			func(d *schema.Definition, row []string) {
				actions[[2]string{d.Name, row[0]}] = schema.ForeignKey{Name: row[0], Parent: row[1], OnUpdate: schema.Action(row[2]), OnDelete: schema.Action(row[3])}
			},
		},
		{
			"CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_COLUMN_NAME", "KEY_COLUMN_USAGE WHERE REFERENCED_COLUMN_NAME IS NOT NULL AND TABLE_SCHEMA",
			", CONSTRAINT_NAME, ORDINAL_POSITION", func(d *schema.Definition, row []string) {
				if n := len(d.ForeignKeys); n == 0 || d.ForeignKeys[n-1].Name != row[0] {
					d.ForeignKeys = append(d.ForeignKeys, actions[[2]string{d.Name, row[0]}])
				}
				key := &d.ForeignKeys[len(d.ForeignKeys)-1]
				key.Columns, key.ParentColumns = append(key.Columns, row[1]), append(key.ParentColumns, row[2])
			},
		},
	} {
		query, args := "SELECT TABLE_NAME, "+part.columns+" FROM information_schema."+part.view+" = ?", []any{shard.Primary().Schema}
		if only != "" {
			query, args = query+" AND TABLE_NAME = ?", append(args, only)
		}
		err := listAll(ctx, shard, query+" ORDER BY CAST(TABLE_NAME AS BINARY)"+part.order, args, func(row []string) {
			name := strings.ToLower(row[0])
			if all[name] == nil && part.columns == "ENGINE" {
				all[name] = &schema.Definition{Name: row[0]}
			}
			if d := all[name]; d != nil && d.Name == row[0] {
				part.use(d, row[1:])
			}
		})
		if err != nil {
			return nil, err
		}
	}
	for _, d := range all {
		if err := orderKeys(ctx, shard, d); err != nil {
			return nil, err
		}
	}
	return all, markJSON(ctx, shard, all)
}

// orderKeys puts the keys in the order in which a server checks them, where that can matter. Only SHOW gives it.
func orderKeys(ctx context.Context, shard *backend.Shard, d *schema.Definition) error {
	names, columns := []string{"PRIMARY"}, [][]string{nil}
	if len(d.Uniques) > 2 || len(d.Uniques) == 2 && d.Primary == nil || len(d.ForeignKeys) > 1 {
		err := backend.EachRow(ctx, shard.Control(), "SHOW INDEX FROM "+shard.Table(d.Name), nil, func(row []string) {
			if names[len(names)-1] != row[2] {
				names, columns = append(names, row[2]), append(columns, nil)
			}
			columns[len(columns)-1] = append(columns[len(columns)-1], row[4])
		})
		if backend.UnlessAbsent(err) != nil {
			return err
		}
	}
	// As uint, the place of one that is not listed comes last.
	slices.SortStableFunc(d.Uniques, func(a, b schema.Unique) int {
		return cmp.Compare(uint(slices.Index(names, a.Name)), uint(slices.Index(names, b.Name)))
	})
	place := func(index []string) uint {
		return uint(slices.IndexFunc(columns, func(listed []string) bool { return slices.Equal(listed, index) }))
	}
	slices.SortStableFunc(d.Indexes, func(a, b []string) int { return cmp.Compare(place(a), place(b)) })
	return nil
}

// unescape returns an expression that MySQL lists with its quotes escaped.
var unescape = strings.NewReplacer(`\\`, `\`, `\'`, `'`).Replace

// markJSON finds MariaDB's JSON columns, which it describes as text with a check.
func markJSON(ctx context.Context, shard *backend.Shard, all map[string]*schema.Definition) error {
	return listAll(ctx, shard, `SELECT CHECK_CLAUSE, CONSTRAINT_NAME /*M! , TABLE_NAME */ FROM information_schema.CHECK_CONSTRAINTS
		WHERE VERSION() LIKE '%MariaDB%' AND CONSTRAINT_SCHEMA = ?`, []any{shard.Primary().Schema}, func(row []string) {
		if c := all[strings.ToLower(row[2])].Column(row[1]); c != nil && row[0] == "json_valid("+sqltext.QuoteName(c.Name)+")" {
			c.ChecksJSON = true
		}
	})
}

const columnFacts = `COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_MAXIMUM_LENGTH, DATETIME_PRECISION, COLLATION_NAME, EXTRA,
	COLUMN_DEFAULT, COLUMN_DEFAULT IS NULL, VERSION(), IS_NULLABLE`

// DescribeTemporary returns the definition of a temporary table, which only its own connection can see.
func DescribeTemporary(conn *backend.Conn, name string) (*schema.Definition, error) {
	result, err := conn.Fetch(wire.Query{SQL: []byte("SHOW FULL COLUMNS FROM " + sqltext.QuoteName(name))})
	d := &schema.Definition{Name: name, Engine: "InnoDB"}
	for _, cells := range result.Rows {
		field := func(i int) string { return string(cells[i].Data) }
		typ := typeAndLength.FindStringSubmatch(field(1))
		addColumn(d, []string{field(0), typ[1], field(1), cmp.Or(typ[2], "65535"), typ[2], field(2), field(6), "", "1", "", field(3)})
		if field(4) == "PRI" {
			d.Primary = append(d.Primary, field(0))
		}
	}
	return d, err
}

var typeAndLength = regexp.MustCompile(`(\w*)(?:\((\d+))?`)

func addColumn(d *schema.Definition, row []string) {
	name, typ, fullType := row[0], strings.ToLower(row[1]), strings.ToLower(row[2])
	length, precision, collation, extra := row[3], row[4], row[5], strings.ToLower(row[6])
	c := schema.Column{
		Name: name, Type: typ, Declared: row[2], Collation: collationName(collation),
		Nullable:      row[10] == "YES",
		AutoIncrement: strings.Contains(extra, "auto_increment"),
		Generated:     strings.Contains(extra, " generated"),
		Invisible:     strings.Contains(extra, "invisible"),
		StampsUpdates: strings.Contains(extra, "on update"),
	}
	c.Unsigned = c.KeyKind() == schema.IntegerKey && strings.Contains(fullType, "unsigned")
	c.Length, _ = strconv.Atoi(length) // zero where the type has none
	c.Precision, _ = strconv.Atoi(precision)

	// MariaDB gives a default as SQL. MySQL gives a constant bare, and an expression with its quotes escaped.
	switch text, isNull, isMariaDB := row[7], row[8] == "1", strings.Contains(row[9], "MariaDB"); {
	case isNull || isMariaDB && text == "NULL":
	case isMariaDB, isBinaryLiteral(text, typ, c.KeyKind()):
		c.Default = text
	case strings.Contains(extra, "default_generated"):
		c.Default, c.Computed = unescape(text), true
	default:
		c.Default = sqltext.QuoteText(text)
	}
	var value sqltext.Statement
	c.ReadsClock = c.StampsUpdates || value.Read([]byte(c.Default), sqltext.Dialect{}) == nil && value.Calls(value.All(), sqltext.Clock)
	d.Columns = append(d.Columns, c)
}

// collationName returns the one name of a collation that some servers list under an older one.
func collationName(listed string) string { return strings.Replace(listed, "utf8_", "utf8mb3_", 1) }

func addIndexPart(d *schema.Definition, row []string) {
	position, column := row[0], row[1]
	if position == "1" {
		d.Indexes = append(d.Indexes, nil)
	}
	if index := &d.Indexes[len(d.Indexes)-1]; column != "" && strconv.Itoa(len(*index)+1) == position {
		*index = append(*index, column)
	}
}

// noteIDIndex prefers a unique key, which every shard is known to have.
func noteIDIndex(d *schema.Definition, index, firstColumn string) {
	isBetter := d.IDIndex == "" || d.HasUnique(index) && !d.HasUnique(d.IDIndex)
	if id := d.AutoIncrement(); id != nil && strings.EqualFold(id.Name, firstColumn) && isBetter {
		d.IDIndex = index
	}
}

func addUniquePart(d *schema.Definition, row []string) {
	index, column := row[0], row[1]
	prefix, _ := strconv.Atoi(row[2]) // zero if it covers the whole column
	if !slices.ContainsFunc(d.Uniques, func(u schema.Unique) bool { return u.Name == index }) {
		d.Uniques = append(d.Uniques, schema.Unique{Name: index})
	}
	unique := &d.Uniques[len(d.Uniques)-1]
	unique.Items = append(unique.Items, schema.KeyItem{Column: column, Length: prefix, Expression: unescape(row[3])})
	if column == "" || prefix > 0 {
		unique.Partial = true
	} else {
		unique.Columns = append(unique.Columns, column)
	}
	if index == "PRIMARY" {
		d.Primary = append(d.Primary, column)
	}
}

// isBinaryLiteral reports whether MySQL has given a column's default as a literal of bits or bytes.
func isBinaryLiteral(text, typ string, kind schema.KeyKind) bool {
	isHex := strings.HasPrefix(text, "0x") && len(text) > 2
	return typ == "bit" && strings.HasPrefix(text, "b'") || kind == schema.BinaryKey && isHex
}
