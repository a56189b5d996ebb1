package schema

import (
	"fmt"
	"strings"

	"shardgate/internal/sqltext"
)

// Compare writes out a comparison of some columns with literals, as a server would use no index for one of rows.
// last is the operator for the last column.
func Compare(key []*Column, literals []string, operator, last string) string {
	name := sqltext.QuoteName(key[0].Name)
	if len(key) == 1 {
		return fmt.Sprintf("%s %s %s", name, last, literals[0])
	}
	return fmt.Sprintf("(%s %s %s OR %[1]s = %[3]s AND %s)", name, operator, literals[0], Compare(key[1:], literals[1:], operator, last))
}

// Digest returns SQL for a hash of the exact values of some columns.
func Digest(columns []*Column) string {
	parts := []string{"''"}
	for _, column := range columns {
		value := column.Export(sqltext.QuoteName(column.Name), false)
		parts = append(parts, "IFNULL("+Hash(value)+", '-')")
	}
	return Hash("CONCAT(" + strings.Join(parts, ", ") + ")")
}

// DigestSum returns SQL for an aggregate of the Digest of rows, which does not depend on their order.
func DigestSum(digest string) string {
	return "IFNULL(SUM(CAST(CONV(LEFT(" + digest + ", 15), 16, 10) AS UNSIGNED)), 0)"
}

// Hash returns SQL for 32 hexadecimal digits that stand for a value. SHA2 is the only such function that every server has.
func Hash(value string) string { return "LEFT(SHA2(" + value + ", 256), 32)" }
