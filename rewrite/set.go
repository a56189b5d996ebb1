package rewrite

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// unsettable starts the names of variables that are used up by a statement, change
// the protocol, or reach past the session. They cannot follow it between connections.
var unsettable = []string{
	"binlog_", "collation_database", "debug", "default_master_connection", "gtid_", "immediate_server", "insert_id", "max_relay_log_size",
	"original_", "profiling", "pseudo_", "rand_seed", "rbr_", "require_row_format", "resultset_metadata", "server_id",
	"skip_replication", "sql_log_", "sql_slave_skip_counter", "wsrep_", "xa_",
}

func (p *planner) set() (plan.Action, error) {
	if end := p.Find(p.All(), "FOR"); p.Is(1, "STATEMENT") && p.Dialect.MariaDB && end < len(p.Tokens)-1 {
		return p.setForStatement(span(2, end))
	}
	if p.Is(1, "PASSWORD", "ROLE", "DEFAULT", "STATEMENT", "RESOURCE") {
		return p.unsupported("SET " + strings.ToUpper(p.Name(1)) + " statements"), nil
	}
	if p.Is(1, "TRANSACTION") {
		c, err := p.characteristics(span(2, len(p.Tokens)))
		return &plan.SetTransaction{Characteristics: c}, err
	}
	if query := p.setByQuery(); query != nil {
		return query, nil
	}
	set := &plan.Set{Own: map[string]sqltext.Span{}}
	if p.Is(1, "SESSION", "LOCAL") && p.Is(2, "TRANSACTION") {
		c, err := p.characteristics(span(3, len(p.Tokens)))
		if c.Isolation != "" {
			set.Variables = append(set.Variables, p.spelling("transaction_isolation"))
		}
		if c.Access != "" {
			set.Variables = append(set.Variables, p.spelling("transaction_read_only"))
		}
		p.plan.Direct = splice(p.All())
		return set, err
	}
	if len(p.Tokens) == 1 || p.Is(len(p.Tokens)-1, ",") {
		return nil, p.syntaxError(len(p.Tokens))
	}
	lead := "SET "
	for _, item := range p.Split(span(1, len(p.Tokens))) {
		forServer, err := p.setItem(set, item)
		if err != nil {
			return nil, err
		}
		if forServer {
			p.plan.Direct, lead = plan.Join(p.plan.Direct, plan.Wrap(lead, plan.Source(item), "")), ", "
		}
	}
	return set, nil
}

func (p *planner) setForStatement(items sqltext.Span) (plan.Action, error) {
	for _, item := range p.Split(items) {
		if !p.IsName(item.From) || !p.Is(item.From+1, "=", ":=") {
			return nil, p.syntaxError(item.From)
		}
		if name := strings.ToLower(p.Name(item.From)); slices.Contains(ownVariables, name) { // which would stay set
			return nil, wire.Refuse(name+" in SET STATEMENT", "it holds for the session", "use SET")
		}
	}
	return &plan.SetForStatement{Set: plan.Wrap("SET ", plan.Source(items), ""), Statement: plan.Source(span(items.To+1, len(p.Tokens)))}, nil
}

// setByQuery turns a SET of user variables into a SELECT, if its values need certain shards.
func (p *planner) setByQuery() *plan.Expand {
	needsShards := p.readsTables(p.All()) || p.Calls(p.All(), sqltext.Lock)
	for i := range p.Tokens {
		needsShards = needsShards || p.mayBeStored(i) && p.isRoutine(p.Name(i))
	}
	var names, values []plan.Template
	for i, item := range p.Split(span(1, len(p.Tokens))) {
		value := span(item.From+2, item.To)
		if !needsShards || p.At(item.From).Kind != sqltext.UserVariable || !p.Is(item.From+1, "=", ":=") || p.Find(value, ")", "SELECT") < value.To {
			return nil
		}
		names, values = append(names, plan.Source(span(item.From, item.From+1))), append(values, plan.Wrap("(", plan.Source(value), ") AS "+hiddenName(i)))
	}
	if names == nil {
		return nil
	}
	// The derived table has all the values computed before any is set.
	return &plan.Expand{SQL: plan.Join(list("SELECT * FROM (SELECT ", values), list(") AS computed LIMIT 1 INTO ", names)), Silent: true}
}

// setNext reads the value for a variable of the transaction that has @@ and no scope, and so holds for the next one only.
func (p *planner) setNext(set *plan.Set, name string, value sqltext.Span) error {
	p.guard(value.From)
	word := strings.ToUpper(strings.ReplaceAll(p.Name(value.From), "-", " "))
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

func (p *planner) setItem(set *plan.Set, item sqltext.Span) (forServer bool, err error) {
	if p.Is(item.From, "NAMES", "CHARSET", "CHARACTER", "CHAR") {
		set.Variables = append(set.Variables, session.CharsetVariables...)
		return true, p.screenOperand(item)
	}
	i, scope := item.From, ""
	if p.Is(i, "SESSION", "LOCAL", "GLOBAL", "PERSIST", "PERSIST_ONLY") {
		i, scope = i+1, strings.ToLower(p.Name(i))
	}
	name := strings.ToLower(p.Name(i))
	switch p.At(i).Kind {
	case sqltext.SystemVariable:
		if scope, name = p.Variable(i); scope == "" && slices.Contains(transactionVariables, name) && i+2 < item.To {
			return false, p.setNext(set, name, span(i+2, item.To))
		}
	case sqltext.UserVariable:
		if name, err = p.userVariable(i); err != nil {
			return false, err
		}
	}
	value := span(i+2, item.To)
	switch {
	case scope != "" && scope != "session" && scope != "local":
		return false, wire.Errorf(mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, "Access denied; global settings are changed on the servers, not through the proxy")
	case !p.Is(i+1, "=", ":=") || value.Empty() || p.At(i).Kind >= sqltext.Marker:
		return false, p.syntaxError(i + 1)
	case slices.ContainsFunc(unsettable, func(prefix string) bool { return strings.HasPrefix(name, prefix) }):
		return false, wire.Refuse("SET "+name, "it cannot follow the session from one pooled connection to the next", "leave it out")
	case slices.Contains(ownVariables, name):
		set.Own[name] = value
		return false, p.screenOperand(value)
	}
	written := name
	name = p.spelling(name)
	if slices.Contains(session.CharsetVariables, name) || name == "character_set_connection" {
		set.Variables = append(set.Variables, session.CharsetVariables...)
	} else {
		set.Variables = append(set.Variables, name)
	}
	if other := session.SetsAlso[name]; other != "" {
		set.Variables = append(set.Variables, other)
	}
	set.Defaults = slices.DeleteFunc(set.Defaults, func(other string) bool { return other == name })
	if p.phrase(value) == "DEFAULT" && name == written { // an alias may stand for only a part
		set.Defaults = append(set.Defaults, name)
	}
	return true, p.screenOperand(value)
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
func (p *planner) spelling(name string) string {
	if p.Dialect.MariaDB {
		return cmp.Or(aliasesOnMariaDB[name], aliases[name], name)
	}
	return cmp.Or(aliases[name], name)
}
