package sqltext

import "strings"

// ByKey returns a FROM clause's text for those rows of a table whose column has one of some distinct values, from one to
// about a thousand. A server looks them up one by one. With IN, it scans a table that it takes for small,
// even under FORCE INDEX, and meets every lock in it.
func ByKey(table, column string, values []string) string {
	return "(SELECT " + values[0] + " AS _shardgate_key" + strings.Join(append([]string{""}, values[1:]...), " UNION ALL SELECT ") +
		") AS _shardgate_keys STRAIGHT_JOIN " + table + " ON " + column + " = _shardgate_key"
}
