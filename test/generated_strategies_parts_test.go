package test

import (
	"fmt"
	"slices"
	"strings"
)

// A chain is a FROM clause in which each table is joined to an earlier one.
type chain struct {
	sql    string
	first  string
	all    []string
	single []string // the aliases of which the first one's row has one row at most
}

func (g *strategyGenerator) alias() string {
	g.aliases++
	return fmt.Sprint("q", g.aliases)
}

func (g *strategyGenerator) integer(below int) string {
	n := g.IntN(below)
	return g.param(int64(n), fmt.Sprint(n))
}

func (g *strategyGenerator) code() string {
	text := fmt.Sprint(g.pick("c", "c", "C"), g.IntN(shortRows))
	return g.param(text, "'"+text+"'")
}

// source returns one of some tables with its alias, now and then inside a derived table, or a view instead.
func (g *strategyGenerator) source(tables []string) (sql, alias string) {
	table, alias := g.pick(tables...), g.alias()
	switch g.IntN(18) {
	case 0:
		table = g.pick("filtered", "combined")
	case 1:
		table = "(SELECT * FROM " + table + " WHERE " + g.filter(table) + ")"
	case 2:
		table = "(SELECT id, u, k AS r, ur, r AS k, " + g.pick("a", "7 - a", "COALESCE(a, 1)") + " AS a, d, t, s, x FROM " + table + ")"
	case 3: // which no condition or order from outside may enter unchecked
		const columns = "id, u, r, ur, k, d, t, s, 1 AS x"
		table = "(SELECT " + g.pick("DISTINCT a, "+columns+" FROM "+table, "a, "+columns+" FROM "+table+" ORDER BY t DESC, id LIMIT 25",
			"COUNT(*) OVER (PARTITION BY k) % 8 AS a, "+columns+" FROM "+table) + ")"
	}
	return table + " " + alias, alias
}

// link returns a condition that joins a table to an earlier one, and whether it gives each row of that one partner at most.
func (g *strategyGenerator) link(alias, earlier string) (sql string, isSingle bool) {
	sql = g.pick("$.k = @.k", "$.k = @.k AND $.a = @.a", "$.r = @.id", "$.r = @.id", "$.k = @.id", "$.ur = @.u", "$.r <=> @.r AND $.s = @.s")
	if isSingle = g.IntN(5) < 3; isSingle {
		sql = g.pick("$.id = @.r", "$.id = @.r", "@.r = $.id", "$.id = @.k", "$.id = @.id", "$.u = @.ur", "$.id = @.r + 1", "$.id = @.r AND $.a >= @.a")
	}
	return strings.NewReplacer("$", alias, "@", earlier).Replace(sql), isSingle
}

// chain joins some partners to one of the given tables.
func (g *strategyGenerator) chain(tables []string, partners int) chain {
	sql, first := g.source(tables)
	c := chain{sql, first, []string{first}, []string{first}}
	for range partners {
		earlier := g.pick(c.all...)
		partner, alias := g.source(strategyTables[g.IntN(3):])
		on, isSingle := g.link(alias, earlier)
		if g.IntN(4) == 0 {
			on += " AND " + g.filter(g.pick(alias, alias, earlier))
		} else if g.IntN(20) == 0 {
			on += g.pick(" AND", " AND NOT") + " EXISTS (SELECT 1 FROM everywhere WHERE everywhere.id = " + g.pick(alias, earlier) + ".r)"
		}
		if c.all = append(c.all, alias); isSingle && slices.Contains(c.single, earlier) {
			c.single = append(c.single, alias)
		}
		switch g.IntN(16) {
		case 0, 1:
			if len(c.all) > 2 { // MySQL takes no parentheses around a derived table alone
				c.sql = "(" + c.sql + ")"
			}
			c.sql = partner + g.pick(" JOIN ", " RIGHT JOIN ") + c.sql + " ON " + on
		case 2: // the first table's columns may now be NULL, for any number of partners
			c.sql, c.single = c.sql+" RIGHT JOIN "+partner+" ON "+on, c.single[:1]
		case 3:
			inner, other := g.source(strategyTables[2:])
			c.sql += fmt.Sprintf(" LEFT JOIN (%s JOIN %s ON %s.id = %s.r) ON %s", partner, inner, other, alias, on)
		default:
			c.sql += g.pick(" JOIN ", " JOIN ", " LEFT JOIN ") + partner + " ON " + on
		}
	}
	return c
}

// filter returns a condition on one table. Some let few rows pass, or none, and some let the NULLs of an outer join pass.
func (g *strategyGenerator) filter(alias string) string {
	return strings.ReplaceAll(g.pick(
		"$.a = "+g.integer(9), "$.a < "+g.integer(9), "$.a <> "+g.integer(8), "$.a IN (1, "+g.integer(8)+")", "$.d > "+g.integer(6),
		"$.id % 29 = "+g.integer(29), "$.r >= "+g.integer(shortRows), "$.s = 'a'", "$.s > 'a'", "$.t < '2021-02-11'",
		"$."+g.pick("id", "a", "k", "r")+g.pick(" IS NULL", " IS NOT NULL"), "COALESCE($.a, 0) < 2", "($.a = 1 OR $.d IS NULL)",
	), "$", alias)
}

// few returns a condition that finds a few rows of a table, by what may be its shard key or have a global index.
func (g *strategyGenerator) few(alias string) string {
	return alias + g.pick(".id = "+g.integer(shortRows), ".id = "+g.integer(shortRows), ".id IN ("+g.integer(shortRows)+", "+g.integer(shortRows)+")",
		".u = "+g.code(), ".u IN ("+g.code()+", "+g.code()+")", ".r = "+g.integer(shortRows), ".k = "+g.integer(keyValues))
}

// subquery returns a condition that looks for partners of a table's row.
func (g *strategyGenerator) subquery(outer string) string {
	c := g.chain(strategyTables, g.IntN(5)/4)
	on, _ := g.link(c.first, outer)
	if g.IntN(3) == 0 { // more likely to be on the same shard
		c = g.chain([]string{"long_k", "by_k", "everywhere"}, 0)
		on = c.first + ".k = " + outer + ".k"
	}
	filter := g.filter(g.pick(c.all...))
	columns := func(alias, names string) string { return alias + "." + strings.ReplaceAll(names, " ", ", "+alias+".") }
	in := func(ours, theirs string) string {
		return "(" + columns(outer, ours) + g.pick(") IN", ") IN", ") NOT IN") + " (SELECT " + columns(c.first, theirs) + " FROM " + c.sql + " WHERE " + filter + ")"
	}
	switch g.IntN(9) {
	case 0:
		return in(g.pick("r", "k"), g.pick("id", "k"))
	case 1:
		return in("id", g.pick("r", "k"))
	case 2:
		return in(g.pick("k a", "r a", "id k"), g.pick("k a", "id a", "r k"))
	case 3:
		return outer + ".a" + g.pick(" < ", " >= ") + g.correlatedAggregate(outer)
	case 4:
		return outer + ".a" + g.pick(" > ALL", " < ANY", " NOT IN") + " (SELECT " + c.first + ".a FROM " + c.sql + " WHERE " + on + " AND " + filter + ")"
	default:
		return g.pick("", "", "NOT ") + "EXISTS (SELECT 1 FROM " + c.sql + " WHERE " + on + g.pick("", " AND "+filter) + ")"
	}
}

func (g *strategyGenerator) correlatedAggregate(outer string) string {
	c := g.chain(strategyTables, g.IntN(3)/2)
	on := g.pick("$.k = @.k AND $.a = @.a", "$.k = @.k AND $.a = @.a AND $.d = @.d", "$.r = @.id", "$.r = @.id AND $.k <> @.k", "$.k = @.k", "$.id = @.r")
	return "(SELECT " + g.aggregate(c.all) + " FROM " + c.sql + " WHERE " + strings.NewReplacer("$", c.first, "@", outer).Replace(on) + ")"
}

// conditions returns a WHERE clause of those given, and perhaps more.
func (g *strategyGenerator) conditions(c chain, given ...string) string {
	for range g.IntN(3) {
		switch alias := g.pick(c.all...); g.IntN(10) {
		case 0, 1:
			given = append(given, g.subquery(alias))
		case 2:
			given = append(given, "("+g.filter(alias)+" OR "+g.pick(g.filter(g.pick(c.all...)), g.subquery(alias))+")")
		default:
			given = append(given, g.filter(alias))
		}
	}
	if given == nil {
		return ""
	}
	return " WHERE " + strings.Join(given, " AND ")
}

func (g *strategyGenerator) aggregate(aliases []string) string {
	one, other := g.pick(aliases...), g.pick(aliases...)
	number := one + g.pick(".a", ".d", ".id")
	switch g.IntN(12) {
	case 0, 1:
		return "COUNT(*)"
	case 2:
		return g.pick("COUNT", "COUNT", "SUM") + "(DISTINCT " + number + ")"
	case 3:
		number = "CASE WHEN " + g.filter(other) + " THEN " + number + g.pick("", " ELSE 0", " ELSE 1") + " END"
	case 4:
		return g.pick("BIT_OR("+one+".id)", "BIT_XOR("+one+".id)", "LENGTH(GROUP_CONCAT(DISTINCT "+one+".a))", "COUNT(DISTINCT "+one+".s)")
	case 5:
		number = g.pick(number+" * "+other+".a", number+" - "+other+".d", "COALESCE("+number+", 5)", number+" IS NULL", "1")
	}
	return g.pick("COUNT", "SUM", "SUM", "AVG", "MIN", "MAX") + "(" + number + ")"
}

// exactKey returns something to group or order by, whose equal values look the same.
func (g *strategyGenerator) exactKey(alias string) string {
	key := g.pick("$.a", "$.a", "$.t", "$.t", "$.d", "$.k", "$.r", "$.id", "$.u", "$.id % 5", "DATE($.t)", "COALESCE($.a, 3)", "$.a * $.d")
	return strings.ReplaceAll(key, "$", alias)
}

func (g *strategyGenerator) direction() string { return g.pick("", " DESC") }

func (g *strategyGenerator) limit() string {
	count, offset := []int{1, 2, 3, 5, 20, 20, 70, 0}[g.IntN(8)], []int{1, 4, 20, 150}[g.IntN(4)]
	return " LIMIT " + g.param(int64(count), fmt.Sprint(count)) + g.pick("", "", " OFFSET "+g.param(int64(offset), fmt.Sprint(offset)))
}

// idsOf returns the ids of some tables, for a select list or an ORDER BY.
func idsOf(aliases []string) string { return strings.Join(aliases, ".id, ") + ".id" }
