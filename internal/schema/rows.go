package schema

import (
	"strings"

	"shardgate/internal/sqltext"
)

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
