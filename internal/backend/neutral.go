package backend

import (
	"cmp"
	"maps"
	"strings"

	"shardgate/internal/session"
	"shardgate/internal/sqltext"
)

// A server's defaults, and its init_connect, are chosen for applications. The proxy's own SQL runs under the values below.

// neutral has the variables that every server knows, and that every account may set.
var neutral = map[string]string{
	"auto_increment_increment":       "1",
	"auto_increment_offset":          "1",
	"autocommit":                     "1",
	"character_set_client":           "'utf8mb4'",
	"character_set_results":          "'utf8mb4'",
	"collation_connection":           "'utf8mb4_general_ci'",
	"completion_type":                "'NO_CHAIN'",
	"default_storage_engine":         "'InnoDB'",
	"div_precision_increment":        "4",
	"foreign_key_checks":             "1",
	"group_concat_max_len":           "67108864",
	"innodb_lock_wait_timeout":       "50",
	"innodb_table_locks":             "1",
	"lc_messages":                    "'en_US'",
	"lc_time_names":                  "'en_US'",
	"lock_wait_timeout":              "86400",
	"max_join_size":                  sqltext.NoLimit,
	"max_sort_length":                "1024",
	"net_read_timeout":               "30",
	"net_write_timeout":              "86400", // a merge leaves one shard waiting while the client slowly reads another's rows
	"session_track_transaction_info": "'OFF'",
	"sql_auto_is_null":               "0",
	"sql_big_selects":                "1",
	"sql_mode":                       "'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'",
	"sql_notes":                      "1",
	"sql_quote_show_create":          "1",
	"sql_safe_updates":               "0",
	"sql_select_limit":               sqltext.NoLimit,
	"time_zone":                      "'+00:00'",
	"unique_checks":                  "1",
	"wait_timeout":                   "2147483", // the most that every system allows
}

var neutralOnMySQL = map[string]string{
	"explicit_defaults_for_timestamp": "1",
	"max_execution_time":              "0",
	"session_track_gtids":             "'OFF'",
	"transaction_isolation":           "'REPEATABLE-READ'",
	"transaction_read_only":           "0",
}

var neutralOnMariaDB = map[string]string{
	"check_constraint_checks":           "1",
	"default_regex_flags":               "0",
	"idle_readonly_transaction_timeout": "0",
	"idle_transaction_timeout":          "0",
	"idle_write_transaction_timeout":    "0",
	"max_statement_time":                "0",
	"sql_if_exists":                     "0",
	"tx_isolation":                      "'REPEATABLE-READ'",
	"tx_read_only":                      "0",
}

// neutralOnNewer continues a SET with the variables that older versions cannot set.
const neutralOnNewer = " /*!80030 , show_gipk_in_create_table_and_information_schema = 1 */ /*M!101000 , explicit_defaults_for_timestamp = 1 */"

// neutralIfAllowed is refused by a MariaDB that lacks the variable, and by MySQL unless the account has SESSION_VARIABLES_ADMIN.
const neutralIfAllowed = "SET /*M! innodb_snapshot_isolation */ /*!80030 sql_generate_invisible_primary_key */ = 0"

// neutralValue returns SQL, or "" for a variable that the proxy's own SQL does not depend on.
func neutralValue(name string, d sqltext.Dialect) string {
	if d.MariaDB {
		return cmp.Or(neutral[name], neutralOnMariaDB[name])
	}
	return cmp.Or(neutral[name], neutralOnMySQL[name])
}

// neutralStatement returns the SET that gives a connection to either kind of server the neutral values, but for some exceptions.
func neutralStatement(exceptions map[string]string) string {
	values := maps.Clone(neutral)
	maps.Copy(values, exceptions)
	continued := func(more map[string]string) string { return ", " + strings.TrimPrefix(session.Statement(more), "SET ") }
	return session.Statement(values) + " /*!80000 " + continued(neutralOnMySQL) + " */ /*M! " + continued(neutralOnMariaDB) + " */" + neutralOnNewer
}
