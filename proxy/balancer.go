package proxy

import (
	"net/netip"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

// hearBalancer takes the client's address from the header that a load balancer may put before the login.
// As on MariaDB, the header is optional, so the greeting has been sent without waiting for it.
func (c *client) hearBalancer() error {
	header, err := c.conn.ReadProxyHeader()
	switch {
	case wire.Code(err) != 0:
		return errBadHandshake
	case header == nil:
		return err
	case !c.comesFromBalancer():
		return wire.Errorf(mysql.ER_HOST_NOT_PRIVILEGED, "A PROXY header is not accepted from %s; add it to proxy_protocol_networks", c.session.Host)
	}
	if source, _, isTCP := header.TCPAddrs(); isTCP && header.Command.IsProxy() { // a balancer's own check names no client
		c.address, c.session.Host = source.String(), source.IP.String()
	}
	return nil
}

func (c *client) comesFromBalancer() bool {
	peer, err := netip.ParseAddr(c.session.Host)
	return err == nil && slices.ContainsFunc(c.config.ProxyProtocolNetworks, func(network netip.Prefix) bool { return network.Contains(peer.WithZone("")) })
}
