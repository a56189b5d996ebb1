package reshard

import (
	"fmt"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// The status page needs no login, and logs are shipped elsewhere. So only SHOW RESHARD, which is for admins, shows a row's values.

// A private is the part of an error's text that may hold a row's values.
type private string

func (p private) Error() string { return string(p) }

// withheld stands for a private text.
const withheld = "[see SHOW RESHARD]"

// public returns an error's text without its private parts and without servers' messages, which quote values.
func public(err error) string { return conceal(err.Error(), err) }

func conceal(text string, err error) string {
	switch e := err.(type) { //nolint:errorlint // it walks the whole tree
	case private:
		return strings.ReplaceAll(text, string(e), withheld)
	case *mysql.MySQLError:
		return strings.ReplaceAll(text, e.Error(), fmt.Sprintf("Error %d %s", e.Number, withheld))
	case interface{ Unwrap() error }:
		return conceal(text, e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			text = conceal(text, inner)
		}
	}
	return text
}

// A notice is an error in both forms.
type notice struct {
	Public string `json:"public"`
	Full   string `json:"full"`
}

func noticeOf(err error) notice { return notice{public(err), err.Error()} }
