package session

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// SystemTimeZone is the value of time_zone that stands for the zone of a server's host.
const SystemTimeZone = "'SYSTEM'"

// A Zone tells hosts' time zones apart, by their offsets in minutes on some days. Their names do not: CST is in China and in Chicago.
type Zone string

// ZoneSQL is an expression for a server's Zone.
var ZoneSQL = func() string {
	days := []string{"2025-03-20"} // when only some countries have summer time
	for year := 1975; year <= 2025; year += 2 {
		days = append(days, fmt.Sprint(year, "-01-15"), fmt.Sprint(year, "-07-15"))
	}
	sql := "CAST(CONCAT_WS(' '"
	for _, day := range days {
		sql += fmt.Sprintf(", TIMESTAMPDIFF(MINUTE, '%s', CONVERT_TZ('%[1]s', '+00:00', 'SYSTEM'))", day)
	}
	return sql + ") AS BINARY)"
}()

// Offset returns a value of time_zone that means the zone on any server, if its offset never changes.
func (z Zone) Offset() (value string, isFixed bool) {
	offsets := slices.Compact(strings.Split(string(z), " "))
	minutes, err := strconv.Atoi(offsets[0])
	if err != nil || len(offsets) > 1 {
		return "", false
	}
	sign := "+"
	if minutes < 0 {
		sign, minutes = "-", -minutes
	}
	return fmt.Sprintf("'%s%02d:%02d'", sign, minutes/60, minutes%60), true
}
