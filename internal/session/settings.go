package session

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unique"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Settings is a session's variables. It is immutable, so a backend connection can remember which it carries.
type Settings struct {
	defaults *Defaults
	values   map[string]string // the name of a system variable, or @ and that of a user variable → SQL; only where they differ from the defaults
	id       unique.Handle[string]

	Mode          sqltext.Mode
	SelectLimit   uint64 // sql_select_limit
	MaxSortLength int
	KeepsBytes    bool   // string literals are not converted on arrival
	Charset       string // of the client
	Isolation     string // such as "READ COMMITTED"
	ReadOnly      bool   // its transactions are, unless they say otherwise

	Dropped []string // the user variables that have the value DroppedValue

	IDStep, IDOffset uint64 // auto_increment_increment and auto_increment_offset; both at least 1
}

// DroppedValue is the value of a user variable whose own was too long to keep. No statement may read it.
const DroppedValue = "NULL /* too long */"

// None is the settings of a connection that does the proxy's own work.
var None = NewDefaults(nil, nil, "").Settings()

// With returns the settings after some changes. An empty value restores the default.
func (s *Settings) With(changes map[string]string) *Settings {
	next := &Settings{defaults: s.defaults, values: map[string]string{}}
	maps.Copy(next.values, s.values)
	maps.Copy(next.values, changes)
	maps.DeleteFunc(next.values, func(name, value string) bool { return value == "" || value == s.defaults.values[name] })
	next.id = unique.Make(s.defaults.id + assignments(next.values))

	next.Charset = next.text("character_set_client")
	next.KeepsBytes = strings.HasPrefix(next.text("collation_connection")+"_", next.Charset+"_")
	next.Isolation = strings.ReplaceAll(strings.ToUpper(next.text("transaction_isolation")+next.text("tx_isolation")), "-", " ")
	next.ReadOnly = slices.Contains([]string{"1", "ON"}, next.text("transaction_read_only")+next.text("tx_read_only"))
	next.Mode = sqltext.ParseMode(next.text("sql_mode"))
	if next.Charset == "gbk" {
		next.Mode |= sqltext.GBK
	} else if strings.HasPrefix(next.Charset, "utf8") {
		next.Mode |= sqltext.UTF8
	}
	if next.Charset == "utf8" || next.Charset == "utf8mb3" {
		next.Mode |= sqltext.UTF8MB3
	}
	if !next.KeepsBytes {
		next.Mode |= sqltext.ConvertsLiterals
	}
	for name, value := range next.values {
		if value == DroppedValue {
			next.Dropped = append(next.Dropped, name)
		}
	}
	next.SelectLimit, next.MaxSortLength = next.number("sql_select_limit", math.MaxUint64), int(next.number("max_sort_length", 1024))
	next.IDStep, next.IDOffset = next.number("auto_increment_increment", 1), next.number("auto_increment_offset", 1)
	return next
}

func (s *Settings) number(name string, unset uint64) uint64 {
	n, err := strconv.ParseUint(s.Value(name), 10, 64)
	if err != nil {
		return unset
	}
	return n
}

// Undo returns the settings without the changes that led from before to after.
func (s *Settings) Undo(before, after *Settings) *Settings {
	changes := map[string]string{}
	for _, name := range after.Differences(before) {
		changes[name] = before.Value(name)
	}
	return s.With(changes)
}

func (s *Settings) text(name string) string { return strings.Trim(s.Value(name), "'") }

// Has reports whether the session has a value for a variable.
func (s *Settings) Has(name string) bool { return s.Value(name) != "" }

// IsOff reports whether a variable that is a switch is off.
func (s *Settings) IsOff(name string) bool { return s.text(name) == "0" || s.text(name) == "OFF" }

// ModeWithout returns SQL for the session's sql_mode, less some of its words.
func (s *Settings) ModeWithout(words ...string) string {
	modes := slices.DeleteFunc(strings.Split(s.text("sql_mode"), ","), func(mode string) bool { return slices.Contains(words, mode) })
	return sqltext.QuoteText(strings.Join(modes, ","))
}

// HasSet reports whether that value is not its default.
func (s *Settings) HasSet(name string) bool { return s.values[name] != "" }

// HasDefault reports whether the session had a value for a system variable from its start.
func (s *Settings) HasDefault(name string) bool {
	return s.defaults.values[name] != "" || slices.Contains(CharsetVariables, name)
}

// Value returns SQL for the session's value of a variable, or "" if it takes each server's.
func (s *Settings) Value(name string) string { return cmp.Or(s.values[name], s.defaults.values[name]) }

// ID is equal for equal settings.
func (s *Settings) ID() unique.Handle[string] { return s.id }

// Differences returns the variables whose Value differs in other settings. A name may repeat.
func (s *Settings) Differences(other *Settings) (names []string) {
	candidates := []map[string]string{s.values, other.values}
	if s.defaults != other.defaults {
		candidates = append(candidates, s.defaults.values, other.defaults.values)
	}
	for _, values := range candidates {
		for name := range values {
			if s.Value(name) != other.Value(name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// CanFollow reports whether SET can leave no trace of other settings. A user variable cannot be unset.
func (s *Settings) CanFollow(from *Settings) bool {
	for name := range from.values {
		if name[0] == '@' && !s.Has(name) {
			return false
		}
	}
	return true
}

// ResultsCharset returns the value for character_set_results. Given as a number, it
// also fixes the collation that results report, as a login or SET NAMES does. MariaDB rejects that.
func ResultsCharset(charset string, collation uint16, d sqltext.Dialect) string {
	if d.MariaDB || isWide(charset) { // which Validate must see
		return sqltext.QuoteText(charset)
	}
	return strconv.Itoa(int(collation))
}

// Timestamp returns the value for the variable of that name. The last digit keeps the server's floating point from rounding down.
func Timestamp(now time.Time) string {
	return fmt.Sprintf("%d.%06d4", now.Unix(), now.Nanosecond()/1000)
}

func isWide(charset string) bool {
	return slices.Contains([]string{"ucs2", "utf16", "utf16le", "utf32"}, charset)
}

// Statement returns the SET statement for some variables.
func Statement(values map[string]string) string { return "SET " + assignments(values) }

func assignments(values map[string]string) string {
	var all []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		all = append(all, Reference(name)+" = "+values[name])
	}
	return strings.Join(all, ", ")
}

// Reference returns SQL that names a variable of the session.
func Reference(name string) string {
	if name[0] == '@' {
		return "@" + sqltext.QuoteName(name[1:])
	}
	return "@@session." + sqltext.QuoteName(name)
}

// MaxBytes bounds what is replayed each time the session borrows another connection.
const MaxBytes = 1 << 20

// ErrTooLarge refuses more than MaxBytes.
var ErrTooLarge = wire.Refuse("over 1 MiB of variables in one session", "they are copied to each connection that it borrows", "keep large values in a table")

// fixed has the only value that a session may give these variables, whatever the servers' defaults are.
var fixed = map[string]string{
	"sql_auto_is_null": "0", "completion_type": "NO_CHAIN", "session_track_gtids": "OFF", "session_track_transaction_info": "OFF",
}

// IsFixed reports whether a variable has one value in all sessions.
func IsFixed(name string) bool { return fixed[name] != "" }

// Validate refuses settings under which the proxy would misread statements or results.
func (s *Settings) Validate() error {
	if slices.Contains([]string{"big5", "cp932", "gb18030", "sjis", "swe7"}, s.Charset) {
		return wire.Refuse("the client character set "+s.Charset, "its characters can look like quotes", "use utf8mb4")
	}
	for _, name := range []string{"character_set_results", "collation_connection"} {
		if charset, _, _ := strings.Cut(s.text(name), "_"); isWide(charset) {
			return wire.Refuse(charset+" in "+name, "it does not extend ASCII", "use utf8mb4")
		}
	}
	for mode := range strings.SplitSeq(s.text("sql_mode"), ",") {
		if mode == "ORACLE" || mode == "MSSQL" || mode == "EMPTY_STRING_IS_NULL" {
			return wire.Refuse("the sql_mode "+mode, "it changes the grammar", "leave it out")
		}
	}
	for name, only := range fixed {
		if s.Has(name) && s.text(name) != only {
			return wire.Refuse("this value of "+name, "it cannot hold across shards", "keep it at "+only)
		}
	}
	if len(s.id.Value()) > MaxBytes {
		return ErrTooLarge
	}
	return nil
}
