package backend

import (
	"errors"
	"net"
	"regexp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

// accountErrors are those in which a server names the account.
var accountErrors = []uint16{
	mysql.ER_ACCESS_DENIED_ERROR, mysql.ER_DBACCESS_DENIED_ERROR, mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_COLUMNACCESS_DENIED_ERROR,
	mysql.ER_PROCACCESS_DENIED_ERROR, mysql.ER_ACCESS_DENIED_NO_PASSWORD_ERROR, mysql.ER_USER_LIMIT_REACHED, mysql.ER_TOO_MANY_USER_CONNECTIONS,
	mysql.ER_NO_SUCH_USER, accountLocked, accountBlocked,
}

const accountLocked, accountBlocked = 3118, 3955

var quotedAccount = regexp.MustCompile(`'[^']*'@'[^']*'`)

// withoutAccount takes the backend's account out of a server's message, in whatever language.
func (b *Backend) withoutAccount(code uint16, message string) string {
	if !slices.Contains(accountErrors, code) {
		return message
	}
	const standIn = "(the proxy's account)"
	user := regexp.MustCompile(`(^|\s)'?` + regexp.QuoteMeta(b.login.Load().dsn.User) + `'?(\s)`)
	return user.ReplaceAllString(quotedAccount.ReplaceAllString(message, standIn), "$1"+standIn+"$2")
}

// Conceal says why the backend could not be used, for those who are not to know its account or address.
func (b *Backend) Conceal(cause error) string {
	if code := max(wire.Code(cause), ErrorNumber(cause)); slices.Contains(accountErrors, code) {
		return "its server has refused the proxy's account; an admin's SHOW SHARDS and the log say more"
	}
	if _, unknown := errors.AsType[*net.DNSError](cause); unknown {
		return "its server's name cannot be resolved"
	}
	if e, ok := errors.AsType[*net.OpError](cause); ok {
		return e.Err.Error()
	}
	return cause.Error()
}
