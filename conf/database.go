package conf

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
	"gopkg.in/yaml.v3"
)

const maxShards = 1024

var (
	shardName     = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)
	variableName  = regexp.MustCompile(`^\w+$`)
	systemSchemas = []string{"mysql", "sys", "information_schema", "performance_schema"}
)

// places maps each physical database to the shard that claimed it.
type places map[string]string

func (r *reader) databases(node *yaml.Node) []Database {
	var all []Database
	taken := places{}
	for key, value := range r.entries(node, "databases") {
		d := Database{Name: r.sqlName(key, "database")}
		if slices.Contains(systemSchemas, strings.ToLower(d.Name)) {
			r.fail(key, "%q is the name of a system schema; choose another", d.Name)
		}
		s := r.section(value, fmt.Sprintf("database %q", d.Name), "shards", "tables")
		s.node = key
		s.require("shards")
		s.requireItems("shards")
		for i, item := range s.list("shards") {
			if i == maxShards {
				r.fail(item, "a database has at most %d shards", maxShards)
				break
			}
			d.Shards = append(d.Shards, r.shard(item, &d, taken))
		}
		var names []*yaml.Node
		for name, rule := range r.entries(s.values["tables"], "tables") {
			d.Tables, names = append(d.Tables, r.table(name, rule, &d)), append(names, name)
		}
		r.checkPhysicalNames(&d, names)
		r.checkParents(&d, names)
		all = append(all, d)
	}
	if node != nil && node.Kind == yaml.MappingNode && len(all) == 0 {
		r.fail(node, `"databases" needs at least one database`)
	}
	return all
}

func (r *reader) sqlName(key *yaml.Node, what string) string {
	switch name := key.Value; {
	case name == "" || len([]rune(name)) > 64 || name != strings.TrimSpace(name):
		r.fail(key, "a %s's name has 1 to 64 characters and no space at either end", what)
	case strings.HasPrefix(strings.ToLower(name), "_shardgate_"):
		r.fail(key, "names that start with _shardgate_ are the proxy's own")
	}
	return key.Value
}

func (r *reader) shard(node *yaml.Node, d *Database, taken places) Shard {
	s := r.section(node, "a shard", "name", "primary", "replicas", "weight")
	s.require("name", "primary")
	shard := Shard{Name: s.text("name", ""), Weight: s.number("weight", 1, 1, 100)}
	if shard.Name != "" && !shardName.MatchString(shard.Name) {
		r.fail(s.values["name"], "the shard name %q must be 1 to 64 letters, digits, dots, hyphens or underscores", shard.Name)
	} else if d.shardNamed(shard.Name) != "" {
		r.fail(s.values["name"], "database %q already has a shard %q", d.Name, shard.Name)
	}
	owner := d.Name + "." + shard.Name
	shard.Primary = r.dsn(s.values["primary"], "primary", owner, taken)
	for _, item := range s.list("replicas") {
		shard.Replicas = append(shard.Replicas, r.dsn(item, "replicas", owner, taken))
	}
	return shard
}

// shardNamed returns the shard's name as it was defined, or "" if there is none.
func (d *Database) shardNamed(name string) string {
	for _, shard := range d.Shards {
		if strings.EqualFold(shard.Name, name) {
			return shard.Name
		}
	}
	return ""
}

func (r *reader) dsn(node *yaml.Node, key, owner string, taken places) Secret {
	text, ok := r.scalar(node, key)
	if !ok {
		return ""
	}
	text = strings.TrimSpace(text)
	dsn, err := mysql.ParseDSN(text)
	// The driver's message is dropped, since it may quote part of the password.
	if err != nil || !isComplete(dsn) {
		r.fail(node, "%q must look like user:password@tcp(host:3306)/database, with ?tls=true, skip-verify or preferred if needed", key)
		return ""
	}
	for name := range dsn.Params {
		if !variableName.MatchString(name) {
			r.fail(node, "%q has a parameter that is neither the driver's nor a system variable", key)
		}
	}
	place := dsn.Addr + "/" + dsn.DBName
	if other, ok := taken[place]; ok {
		r.fail(node, "%s is already used by shard %s", place, other)
	}
	taken[place] = owner
	return Secret(text)
}

// isComplete reports whether a DSN names an account, a server and a database. The driver takes a URL's slashes for the start of a password.
func isComplete(dsn *mysql.Config) bool {
	isURL := strings.HasPrefix(dsn.Passwd, "//")
	return dsn.DBName != "" && dsn.User != "" && (dsn.Net == "tcp" || dsn.Net == "unix") && !isURL
}
