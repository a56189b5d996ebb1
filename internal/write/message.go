package write

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// A server's message is in the language of lc_messages. What it says is known from its number, and where its arguments stand from their quotes.

// namingRows has the conditions that may end with the number of a row.
var namingRows = []uint16{
	mysql.ER_WRONG_VALUE_COUNT_ON_ROW, mysql.ER_WARN_NULL_TO_NOTNULL, mysql.ER_WARN_DATA_OUT_OF_RANGE, mysql.WARN_DATA_TRUNCATED,
	mysql.ER_TRUNCATED_WRONG_VALUE, mysql.ER_TRUNCATED_WRONG_VALUE_FOR_FIELD, mysql.ER_DATA_TOO_LONG,
}

var lastNumber = regexp.MustCompile("(\\d+)[^\\d'\"`]*$")

// renumberRow turns the number of a row in a part of the client's statement into its number in the whole.
func renumberRow(code uint16, message string, inWhole func(int) int) string {
	match := lastNumber.FindStringSubmatchIndex(message)
	if match == nil || !slices.Contains(namingRows, code) {
		return message
	}
	n, err := strconv.Atoi(message[match[2]:match[3]])
	if err != nil || n < 1 {
		return message
	}
	return message[:match[2]] + strconv.Itoa(inWhole(n)) + message[match[3]:]
}

// quotedIn returns all from a message's first quote to its last, without them.
func quotedIn(message string) string {
	first, last := strings.IndexByte(message, '\''), strings.LastIndexByte(message, '\'')
	if first == last {
		return ""
	}
	return message[first+1 : last]
}

// entryIn returns the value in the message of a duplicate, which quotes that and then the key's name.
func entryIn(message string) string {
	entry := quotedIn(message)
	for range 2 { // the quote before the key, and the one after the value
		entry = entry[:max(0, strings.LastIndexByte(entry, '\''))]
	}
	return entry
}
