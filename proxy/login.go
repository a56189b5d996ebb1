package proxy

import (
	"cmp"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"net"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/conf"
	"shardgate/internal/wire"
)

const (
	maxLoginPacket = 128 << 10

	capabilities = mysql.CLIENT_LONG_PASSWORD | mysql.CLIENT_FOUND_ROWS | mysql.CLIENT_LONG_FLAG | mysql.CLIENT_CONNECT_WITH_DB |
		mysql.CLIENT_PROTOCOL_41 | mysql.CLIENT_TRANSACTIONS | mysql.CLIENT_SECURE_CONNECTION | mysql.CLIENT_MULTI_RESULTS |
		mysql.CLIENT_MULTI_STATEMENTS | mysql.CLIENT_LOCAL_FILES | mysql.CLIENT_PS_MULTI_RESULTS | mysql.CLIENT_PLUGIN_AUTH |
		mysql.CLIENT_CONNECT_ATTRS | mysql.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA | mysql.CLIENT_IGNORE_SPACE | mysql.CLIENT_SESSION_TRACK
)

var errBadHandshake = wire.Errorf(mysql.ER_HANDSHAKE_ERROR, "Bad handshake")

// logIn runs the handshake up to its last packet. go-mysql's server is not used for it: that fixes
// each user's plugin before it knows the client's, and sets no limit on what a stranger sends.
func (c *client) logIn() error {
	profile := c.catalog.Profile()
	if profile == nil {
		return wire.Errorf(mysql.ER_CONNECT_TO_FOREIGN_DATA_SOURCE, "shardgate has not reached any shard yet")
	}
	greeting := wire.Greeting{
		Version: profile.Greeting, ConnectionID: c.session.ID, Salt: []byte(rand.Text()[:20]), Capabilities: capabilities,
		Collation: profile.Collation, Status: mysql.SERVER_STATUS_AUTOCOMMIT, Plugin: mysql.AUTH_CACHING_SHA2_PASSWORD,
	}
	if profile.Dialect.MariaDB {
		greeting.Plugin, greeting.Extended = mysql.AUTH_NATIVE_PASSWORD, wire.MariaDBBulk
		greeting.Capabilities &^= mysql.CLIENT_LONG_PASSWORD // which MariaDB takes to mean "this is MySQL"
	}
	if !c.catalog.SessionFor(wire.Login{}).StartsInAutocommit() { // drivers trust the flag
		greeting.Status = 0
	}
	if c.config.TLS != nil {
		greeting.Capabilities |= mysql.CLIENT_SSL
	}
	c.greeting = greeting
	if err := cmp.Or(c.conn.WriteGreeting(greeting), c.conn.Flush()); err != nil {
		return err
	}
	if err := c.hearBalancer(); err != nil {
		return err
	}
	login, err := c.readLogin(greeting.Capabilities)
	if err != nil {
		return err
	}
	c.dialect, c.multiStatements = profile.Dialect, login.Capabilities&mysql.CLIENT_MULTI_STATEMENTS != 0
	c.session.FoundRows = login.Capabilities&mysql.CLIENT_FOUND_ROWS != 0
	return c.admit(login)
}

// admit starts a new session.
func (c *client) admit(login wire.Login) error {
	user, err := c.authenticate(c.greeting, login)
	if err == nil {
		err = c.enrol(user)
	}
	if err != nil {
		return err
	}
	c.login, c.initialSettings = wire.Login{Capabilities: login.Capabilities, Collation: login.Collation}, c.catalog.SessionFor(login)
	c.session.User, c.session.Database = user, ""
	c.resetSession()
	if err := c.initialSettings.Validate(); err != nil || login.Database == "" {
		return err
	}
	return c.useDatabase(login.Database)
}

// changeUser ends the connection if it fails, so that passwords are guessed no faster than by logging in.
func (c *client) changeUser(body []byte) error {
	login, err := wire.ParseChangeUser(body, c.login)
	if err == nil {
		err = c.admit(login)
	}
	c.quits = err != nil
	if c.quits {
		c.metrics.failedLogins.Inc()
	}
	c.showIdle()
	return err
}

// exchange sends what is buffered and reads the answer.
func (c *client) exchange() ([]byte, error) {
	if err := c.conn.Flush(); err != nil {
		return nil, err
	}
	return c.conn.ReadPacket()
}

func (c *client) readLogin(offered uint32) (wire.Login, error) {
	for secure := false; ; secure = true {
		payload, err := c.exchange()
		if wire.Code(err) != 0 {
			return wire.Login{}, errBadHandshake
		} else if err != nil {
			return wire.Login{}, err
		}
		login, err := wire.ParseLogin(payload, offered)
		switch {
		case err != nil || login.WantsTLS && (secure || c.config.TLS == nil):
			return login, errBadHandshake
		case login.WantsTLS:
			c.conn.Upgrade(func(socket net.Conn) net.Conn { return tls.Server(socket, c.config.TLS) })
		case c.config.RequireTLS && !secure:
			const secureTransportRequired = 3159
			return login, wire.Errorf(secureTransportRequired, "Connections using insecure transport are prohibited; connect with TLS")
		default:
			return login, nil
		}
	}
}

// authenticate checks the password with whichever of the two plugins the client prefers. As the proxy
// knows the password, caching_sha2_password always takes its fast path, which needs neither TLS nor RSA.
func (c *client) authenticate(greeting wire.Greeting, login wire.Login) (*conf.User, error) {
	plugin, proof := login.Plugin, login.Proof
	if plugin != greeting.Plugin && login.Capabilities&mysql.CLIENT_PLUGIN_AUTH != 0 { // it may have sent no proof yet
		if plugin != mysql.AUTH_NATIVE_PASSWORD && plugin != mysql.AUTH_CACHING_SHA2_PASSWORD {
			plugin = greeting.Plugin
		}
		_ = c.conn.WriteAuthSwitch(plugin, greeting.Salt) // exchange reports it
		var err error
		if proof, err = c.exchange(); err != nil {
			return nil, err
		}
	}
	if len(proof) == 1 && proof[0] == 0 { // some clients' way to send no password
		proof = nil
	}
	i := slices.IndexFunc(c.config.Users, func(u conf.User) bool { return u.Name == login.User })
	user := &c.config.Users[max(i, 0)] // an unknown user costs the same work
	expected := mysql.CalcNativePassword(greeting.Salt, []byte(user.Password))
	if plugin == mysql.AUTH_CACHING_SHA2_PASSWORD {
		expected = mysql.CalcCachingSha2Password(greeting.Salt, []byte(user.Password))
	}
	if subtle.ConstantTimeCompare(proof, expected) != 1 || i < 0 {
		usingPassword := "YES"
		if len(proof) == 0 {
			usingPassword = "NO"
		}
		return nil, wire.Errorf(mysql.ER_ACCESS_DENIED_ERROR, "Access denied for user '%.64s'@'%s' (using password: %s)",
			login.User, c.session.Host, usingPassword)
	}
	if plugin == mysql.AUTH_CACHING_SHA2_PASSWORD && len(proof) > 0 {
		return user, c.conn.WritePacket([]byte{mysql.MORE_DATE_HEADER, mysql.CACHE_SHA2_FAST_AUTH})
	}
	return user, nil
}
