package backend

import (
	"fmt"
	"time"
)

// Leash is how long a server waits for a proxy that holds what others need, before it ends the connection.
// So a proxy that is frozen or cut off is soon as harmless as a dead one.
const Leash = 3 * time.Second

// LeashStatement puts a connection on the leash.
var LeashStatement = "SET wait_timeout = " + leashValue

var leashValue = fmt.Sprint(Leash.Seconds())

// Unleash undoes LeashStatement. No reply may be due.
func (c *Conn) Unleash() { c.PostAndForget("SET wait_timeout = " + neutral["wait_timeout"]) }
