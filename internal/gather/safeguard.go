package gather

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

const invalidLogarithm, jsonOutOfRange, invalidJSONCast = 3020, 3155, 3156

// strictErrors are the warnings of a query that fail a write on MySQL. On MariaDB, all do.
var strictErrors = []uint16{
	mysql.ER_TRUNCATED_WRONG_VALUE, mysql.ER_TRUNCATED_WRONG_VALUE_FOR_FIELD, mysql.ER_WRONG_VALUE_FOR_TYPE, mysql.ER_DIVISION_BY_ZERO,
	mysql.ER_DATETIME_FUNCTION_OVERFLOW, mysql.ER_WARN_DATA_OUT_OF_RANGE, mysql.WARN_DATA_TRUNCATED, mysql.ER_CUT_VALUE_GROUP_CONCAT,
	mysql.ER_WARN_ALLOWED_PACKET_OVERFLOWED, invalidLogarithm, jsonOutOfRange, invalidJSONCast,
}

// checkStrict returns the error that a write would have had, where a SELECT has done its work and was only warned.
func (r *Run) checkStrict(d session.Diagnostics) error {
	if !r.Strict || r.Session.Settings.Mode&sqltext.Strict == 0 {
		return nil
	}
	for _, c := range d.Conditions {
		if c.Level == "Warning" && (r.Statement.Dialect.MariaDB || slices.Contains(strictErrors, c.Code)) {
			return wire.Errorf(c.Code, "%s", c.Message)
		}
	}
	if d.Count > 0 && len(d.Conditions) == 0 {
		return wire.Refuse("this write over several shards under max_error_count = 0",
			"the proxy must read its warnings to tell whether they fail it", "raise the variable")
	}
	return nil
}

// checkSafeUpdates asks a shard, since the variable may be set for a whole server.
func (r *Run) checkSafeUpdates() error {
	if r.Change == nil || r.Change.Unsafe == nil {
		return nil
	}
	result, err := r.shards.judge().Fetch(wire.Query{SQL: []byte("SELECT @@sql_safe_updates + 0 LIMIT 1")})
	if err != nil || string(result.Rows[0][0].Data) == "0" {
		return err
	}
	return r.Change.Unsafe
}

// count charges a row to the statement's limits.
func (r *Run) count(payload []byte, table string) error {
	r.rows, r.bytes = r.rows+1, r.bytes+len(payload)
	var limit string
	if r.rows > r.Limits.MaxRows {
		limit = fmt.Sprintf("%d rows, which is gather.max_rows", r.Limits.MaxRows)
	} else if r.bytes > r.Limits.MaxBytes {
		limit = fmt.Sprintf("%d bytes, which is gather.max_bytes", r.Limits.MaxBytes)
	}
	if limit == "" {
		return nil
	}
	advice := "EXPLAIN ROUTE shows what it reads"
	if r.Tx.NeedsOneQuery() {
		advice = "Under REPEATABLE READ it may need fewer, or no gather at all"
	}
	return wire.Errorf(mysql.ER_TOO_BIG_SELECT,
		"With the rows of %s, the statement would bring together more than %s; narrow it, or raise the setting. %s", cmp.Or(table, "its result"), limit, advice)
}

func (r *Run) noteWarnings(diagnostics session.Diagnostics) error {
	ownFaults := []uint16{3170, mysql.ER_WARN_DEPRECATED_SYNTAX} // an IN list too long for ranges, and a character set in it
	if len(diagnostics.Conditions) == 0 {
		return r.checkStrict(diagnostics)
	}
	for _, c := range diagnostics.Conditions {
		if c.Code == mysql.ER_WARN_ALLOWED_PACKET_OVERFLOWED { // the value has become NULL
			return wire.Errorf(c.Code, "%s", c.Message)
		}
		if !slices.Contains(ownFaults, c.Code) && !slices.Contains(r.warnings.Conditions, c) {
			r.warnings.Add(c)
		}
	}
	return nil
}
