package proxy

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// syntaxErrors are those that a server finds in a statement's text alone.
var syntaxErrors = []uint16{mysql.ER_PARSE_ERROR, mysql.ER_WRONG_USAGE}

// nameErrors are those that it finds with the tables' definitions, whatever their rows are.
var nameErrors = []uint16{
	mysql.ER_BAD_FIELD_ERROR, mysql.ER_NON_UNIQ_ERROR, mysql.ER_NONUNIQ_TABLE, mysql.ER_TABLENAME_NOT_ALLOWED_HERE, mysql.ER_FIELD_SPECIFIED_TWICE,
	mysql.ER_INVALID_GROUP_FUNC_USE, mysql.ER_OPERAND_COLUMNS, mysql.ER_WRONG_NUMBER_OF_COLUMNS_IN_SELECT, mysql.ER_FT_MATCHING_KEY_NOT_FOUND,
	mysql.ER_UPDATE_TABLE_USED, mysql.ER_NON_UPDATABLE_TABLE, mysql.ER_NON_INSERTABLE_TABLE, mysql.ER_NONUPDATEABLE_COLUMN, mysql.ER_MULTI_UPDATE_KEY_CONFLICT,
	mysql.ER_VIEW_MULTIUPDATE, mysql.ER_VIEW_NO_INSERT_FIELD_LIST, mysql.ER_VIEW_DELETE_MERGE_VIEW, mysql.ER_VIEW_PREVENT_UPDATE,
}

// refuse has a server prepare a statement, which runs nothing, to tell the client's mistake from SQL that is not supported.
func (c *client) refuse(unparsed *plan.Unparsed) error {
	var shards []int
	text := c.job.Statement.Text
	if unparsed.ForHome != nil {
		shards, text = []int{schema.Home}, c.job.Query(unparsed.ForHome, schema.Home).SQL
	}
	conns, err := c.job.Enter(shards, xa.Peek)
	if err != nil {
		return unparsed.Refusal
	}
	_, err = conns[0].Describe(text)
	err = c.job.Tx.Leave(err)
	if slices.Contains(syntaxErrors, wire.Code(err)) || unparsed.ForHome != nil && slices.Contains(nameErrors, wire.Code(err)) {
		return err
	}
	return unparsed.Refusal
}
