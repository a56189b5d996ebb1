package session

import (
	"slices"

	"shardgate/internal/sqltext"
)

// The variables below can change a statement's outcome, so a session has a value for each from its start, and takes
// it to every shard. Any other variable only tunes a server, and is left as each has it until the session sets it.
var (
	followed = []string{
		"collation_server", "default_storage_engine", "default_week_format", "div_precision_increment", "foreign_key_checks", "group_concat_max_len",
		"innodb_ft_enable_stopword", "innodb_lock_wait_timeout", "innodb_table_locks", "lc_messages", "lc_time_names", "lock_wait_timeout", "max_join_size",
		"max_sort_length", "max_sp_recursion_depth", "net_read_timeout", "session_track_schema", "session_track_state_change",
		"session_track_system_variables", "sql_big_selects", "sql_buffer_result", "sql_mode", "sql_notes", "sql_quote_show_create", "sql_safe_updates",
		"sql_select_limit", "sql_warnings", "time_zone", "unique_checks", "updatable_views_with_limit",
		"auto_increment_increment", "auto_increment_offset", "autocommit", "net_write_timeout", "wait_timeout",
	}
	followedOnMySQL = []string{
		"block_encryption_mode", "cte_max_recursion_depth", "explicit_defaults_for_timestamp", "information_schema_stats_expiry", "max_execution_time",
		"max_points_in_geometry", "show_create_table_verbosity", "transaction_isolation", "transaction_read_only", "windowing_use_high_precision",
	}
	followedOnMariaDB = []string{
		"check_constraint_checks", "default_regex_flags", "innodb_strict_mode", "max_error_count", "max_recursive_iterations", "max_statement_time",
		"old_mode", "sql_if_exists", "standard_compliant_cte", "system_versioning_alter_history", "tx_isolation", "tx_read_only",
		"idle_readonly_transaction_timeout", "idle_transaction_timeout", "idle_write_transaction_timeout",
	}

	// Only some versions have these, or let every account set them.
	optionalOnMySQL = []string{
		"default_collation_for_utf8mb4", "explain_format", "innodb_strict_mode", "max_error_count", "old_alter_table", "restrict_fk_on_non_standard_key",
		"show_gipk_in_create_table_and_information_schema", "sql_generate_invisible_primary_key", "sql_require_primary_key",
	}
	optionalOnMariaDB = []string{
		"alter_algorithm", "block_encryption_mode", "character_set_collations", "explicit_defaults_for_timestamp", "innodb_snapshot_isolation",
		"old_passwords", "system_versioning_insert_history",
	}
)

// CharsetVariables hold all that a login or SET NAMES sets: the collation implies character_set_connection.
var CharsetVariables = []string{"character_set_client", "character_set_results", "collation_connection"}

// SetsAlso gives, for a variable, another that changes with it. That one's name sorts later, and so its value in a Statement holds.
var SetsAlso = map[string]string{"max_join_size": "sql_big_selects", "old": "old_mode"}

// Followed returns the variables for which every session has a value. A server may refuse to set the optional ones.
func Followed(d sqltext.Dialect) (always, optional []string) {
	if d.MariaDB {
		return slices.Concat(followed, followedOnMariaDB), optionalOnMariaDB
	}
	return slices.Concat(followed, followedOnMySQL), optionalOnMySQL
}

// IsTimeOut reports whether a variable bounds how long a server waits for its client. The session keeps and shows
// its value, but no backend gets it: there the client is the proxy, which may be busy on another shard.
func IsTimeOut(name string) bool {
	switch name {
	case "wait_timeout", "net_write_timeout", "idle_transaction_timeout", "idle_readonly_transaction_timeout", "idle_write_transaction_timeout":
		return true
	}
	return false
}

// ReadOnlyVariable returns the name under which a session keeps its access mode.
func ReadOnlyVariable(d sqltext.Dialect) string {
	if d.MariaDB {
		return "tx_read_only"
	}
	return "transaction_read_only"
}
