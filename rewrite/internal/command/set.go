package command

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// unsettable starts the names of variables that are used up by a statement, change
// the protocol, or reach past the session. They cannot follow it between connections.
var unsettable = []string{
	"binlog_", "collation_database", "debug", "default_master_connection", "gtid_", "immediate_server", "insert_id", "max_relay_log_size",
	"original_", "profiling", "pseudo_", "rand_seed", "rbr_", "require_row_format", "resultset_metadata", "server_id",
	"skip_replication", "sql_log_", "sql_slave_skip_counter", "wsrep_", "xa_",
}

// Set plans SET in all its forms.
func Set(b *draft.Builder) (plan.Action, error) {
	if end := b.Find(b.All(), "FOR"); b.Is(1, "STATEMENT") && b.Dialect.MariaDB && end < len(b.Tokens)-1 {
		return setForStatement(b.SQL, syntax.Span(2, end))
	}
	if b.Is(1, "PASSWORD", "ROLE", "DEFAULT", "STATEMENT", "RESOURCE") {
		return b.Unsupported("SET " + strings.ToUpper(b.Name(1)) + " statements"), nil
	}
	if b.Is(1, "TRANSACTION") {
		c, err := readCharacteristics(b.SQL, syntax.Span(2, len(b.Tokens)))
		return &plan.SetTransaction{Characteristics: c}, err
	}
	if query := setByQuery(b); query != nil {
		return query, nil
	}
	set := &plan.Set{Own: map[string]sqltext.Span{}}
	if b.Is(1, "SESSION", "LOCAL") && b.Is(2, "TRANSACTION") {
		c, err := readCharacteristics(b.SQL, syntax.Span(3, len(b.Tokens)))
		if c.Isolation != "" {
			set.Variables = append(set.Variables, spelling(b.SQL, "transaction_isolation"))
		}
		if c.Access != "" {
			set.Variables = append(set.Variables, spelling(b.SQL, "transaction_read_only"))
		}
		b.Plan.Direct = syntax.Splice(b.All())
		return set, err
	}
	if len(b.Tokens) == 1 || b.Is(len(b.Tokens)-1, ",") {
		return nil, b.SyntaxError(len(b.Tokens))
	}
	lead := "SET "
	for _, item := range b.Split(syntax.Span(1, len(b.Tokens))) {
		forServer, err := setItem(b, set, item)
		if err != nil {
			return nil, err
		}
		if forServer {
			b.Plan.Direct, lead = plan.Join(b.Plan.Direct, plan.Wrap(lead, plan.Source(item), "")), ", "
		}
	}
	return set, nil
}

func setForStatement(s *syntax.SQL, items sqltext.Span) (plan.Action, error) {
	for _, item := range s.Split(items) {
		if !s.IsName(item.From) || !s.Is(item.From+1, "=", ":=") {
			return nil, s.SyntaxError(item.From)
		}
		if name := strings.ToLower(s.Name(item.From)); slices.Contains(ownVariables, name) { // which would stay set
			return nil, wire.Refuse(name+" in SET STATEMENT", "it holds for the session", "use SET")
		}
	}
	return &plan.SetForStatement{Set: plan.Wrap("SET ", plan.Source(items), ""), Statement: plan.Source(syntax.Span(items.To+1, len(s.Tokens)))}, nil
}

// setByQuery turns a SET of user variables into a SELECT, if its values need certain shards.
func setByQuery(b *draft.Builder) *plan.Expand {
	needsShards := b.ReadsTables(b.All()) || b.Calls(b.All(), sqltext.Lock)
	for i := range b.Tokens {
		needsShards = needsShards || screen.MayBeStored(b, i) && b.IsRoutine(b.Name(i))
	}
	var names, values []plan.Template
	for i, item := range b.Split(syntax.Span(1, len(b.Tokens))) {
		value := syntax.Span(item.From+2, item.To)
		if !needsShards || b.At(item.From).Kind != sqltext.UserVariable || !b.Is(item.From+1, "=", ":=") || b.Find(value, ")", "SELECT") < value.To {
			return nil
		}
		names, values = append(names, plan.Source(syntax.Span(item.From, item.From+1))), append(values,
			plan.Wrap("(", plan.Source(value), ") AS "+draft.HiddenName(i)))
	}
	if names == nil {
		return nil
	}
	// The derived table has all the values computed before any is set.
	return &plan.Expand{SQL: plan.Join(syntax.List("SELECT * FROM (SELECT ", values), syntax.List(") AS computed LIMIT 1 INTO ", names)), Silent: true}
}

// setNext reads the value for a variable of the transaction that has @@ and no scope, and so holds for the next one only.
func setNext(b *draft.Builder, set *plan.Set, name string, value sqltext.Span) error {
	b.Guard(value.From)
	word := strings.ToUpper(strings.ReplaceAll(b.Name(value.From), "-", " "))
	access := map[string]string{"1": "READ ONLY", "ON": "READ ONLY", "TRUE": "READ ONLY", "0": "READ WRITE", "OFF": "READ WRITE", "FALSE": "READ WRITE"}[word]
	switch isSimple := value.To == value.From+1; {
	case isSimple && strings.HasSuffix(name, "isolation") && isIsolationLevel(word):
		set.Next.Isolation = word
	case isSimple && strings.HasSuffix(name, "read_only") && access != "":
		set.Next.Access = access
	default:
		return wire.Refuse("this value for @@"+name, "without a scope it holds for one transaction only", "use SET TRANSACTION or SET SESSION")
	}
	return nil
}

func setItem(b *draft.Builder, set *plan.Set, item sqltext.Span) (forServer bool, err error) {
	if b.Is(item.From, "NAMES", "CHARSET", "CHARACTER", "CHAR") {
		set.Variables = append(set.Variables, session.CharsetVariables...)
		return true, screen.Operand(b, item)
	}
	i, scope := item.From, ""
	if b.Is(i, "SESSION", "LOCAL", "GLOBAL", "PERSIST", "PERSIST_ONLY") {
		i, scope = i+1, strings.ToLower(b.Name(i))
	}
	name := strings.ToLower(b.Name(i))
	switch b.At(i).Kind {
	case sqltext.SystemVariable:
		scope, name = b.Variable(i)
		if scope == "" && slices.Contains(transactionVariables, name) && i+2 < item.To {
			return false, setNext(b, set, name, syntax.Span(i+2, item.To))
		}
	case sqltext.UserVariable:
		if name, err = b.UserVariable(i); err != nil {
			return false, err
		}
	}
	value := syntax.Span(i+2, item.To)
	switch {
	case scope != "" && scope != "session" && scope != "local":
		return false, wire.Errorf(mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, "Access denied; global settings are changed on the servers, not through the proxy")
	case !b.Is(i+1, "=", ":=") || value.Empty() || b.At(i).Kind >= sqltext.Marker:
		return false, b.SyntaxError(i + 1)
	case slices.ContainsFunc(unsettable, func(prefix string) bool { return strings.HasPrefix(name, prefix) }):
		return false, wire.Refuse("SET "+name, "it cannot follow the session from one pooled connection to the next", "leave it out")
	case slices.Contains(ownVariables, name):
		set.Own[name] = value
		return false, screen.Operand(b, value)
	}
	written := name
	name = spelling(b.SQL, name)
	if slices.Contains(session.CharsetVariables, name) || name == "character_set_connection" {
		set.Variables = append(set.Variables, session.CharsetVariables...)
	} else {
		set.Variables = append(set.Variables, name)
	}
	if other := session.SetsAlso[name]; other != "" {
		set.Variables = append(set.Variables, other)
	}
	set.Defaults = slices.DeleteFunc(set.Defaults, func(other string) bool { return other == name })
	if b.Phrase(value) == "DEFAULT" && name == written { // an alias may stand for only a part
		set.Defaults = append(set.Defaults, name)
	}
	return true, screen.Operand(b, value)
}

// ownVariables are kept by the proxy, and reach no server.
var ownVariables = []string{"autocommit", "last_insert_id", "identity", session.DatabaseCharset, session.RouteVariable, session.MaxLagVariable}

var transactionVariables = []string{"transaction_isolation", "transaction_read_only", "tx_isolation", "tx_read_only"}

// aliases gives, for a variable that is only another view of a second, that one.
var aliases = map[string]string{"character_set_server": "collation_server", "max_insert_delayed_threads": "max_delayed_threads"}

var aliasesOnMariaDB = map[string]string{
	"log_queries_not_using_indexes":   "log_slow_filter",
	"log_slow_admin_statements":       "log_slow_disabled_statements",
	"log_slow_min_examined_row_limit": "min_examined_row_limit",
	"log_slow_query":                  "slow_query_log",
	"log_slow_query_time":             "long_query_time",
	"log_slow_slave_statements":       "log_slow_disabled_statements",
	"old_alter_table":                 "alter_algorithm",
	"storage_engine":                  "default_storage_engine",
	"tmp_memory_table_size":           "tmp_table_size",
	"transaction_isolation":           "tx_isolation",
	"transaction_read_only":           "tx_read_only",
}

// spelling returns the one name under which a session keeps a variable.
func spelling(s *syntax.SQL, name string) string {
	if s.Dialect.MariaDB {
		return cmp.Or(aliasesOnMariaDB[name], aliases[name], name)
	}
	return cmp.Or(aliases[name], name)
}
