package session

import (
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

// The proxy's own variables.
const (
	RouteVariable  = "shardgate_route"
	MaxLagVariable = "shardgate_max_lag"
)

// DatabaseCharset is the variable that gives LOAD DATA its default character set.
const DatabaseCharset = "character_set_database"

// SetOwn sets autocommit, the last insert id, DatabaseCharset, or one of the proxy's own variables. None of them reaches a server.
func (s *State) SetOwn(name, value string) error {
	word, allowed := strings.ToUpper(value), ""
	switch name {
	case RouteVariable:
		allowed = "; use 'auto' or 'primary'"
		if word == "AUTO" || word == "DEFAULT" || word == "PRIMARY" {
			s.ReadsPrimary = word == "PRIMARY"
			return nil
		}
	case DatabaseCharset:
		s.LoadsBinary = word == "BINARY"
		if s.LoadsBinary {
			return nil
		}
		return wire.Refuse("this value of "+name, "each shard's connection has its database's", "give LOAD DATA a CHARACTER SET")
	case "last_insert_id", "identity":
		if id, err := strconv.ParseUint(value, 10, 64); err == nil {
			s.LastInsertID = id
			return nil
		}
	case MaxLagVariable:
		lag, err := time.ParseDuration(strings.TrimSuffix(value, "s") + "s")
		allowed = "; use seconds above 0, or DEFAULT"
		if err == nil && lag > 0 || word == "DEFAULT" || word == "NULL" {
			s.MaxLag = lag
			return nil
		}
	default:
		if word == "DEFAULT" {
			s.Autocommit = s.Settings.AfterReset().StartsInAutocommit()
			return nil
		}
		on, off := word == "1" || word == "ON" || word == "TRUE", word == "0" || word == "OFF" || word == "FALSE"
		if on || off {
			s.Autocommit = on
			return nil
		}
	}
	return wire.Errorf(mysql.ER_WRONG_VALUE_FOR_VAR, "Variable '%s' can't be set to the value of '%.64s'%s", name, value, allowed)
}
