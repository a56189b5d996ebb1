package conf

import (
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

func (s section) address(key, fallback string) string {
	text := s.text(key, fallback)
	_, port, _ := net.SplitHostPort(text)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		s.fail(s.values[key], "%q is %q; it must be a host and a port, such as %s", key, text, fallback)
	}
	return text
}

var hostName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)

// hosts returns a list of host names in lower case.
func (s section) hosts(key string) (names []string) {
	for _, item := range s.list(key) {
		name, ok := s.scalar(item, key)
		if ok && !hostName.MatchString(name) {
			s.fail(item, "%q has %q; it must list host names without a scheme or port, such as gate.example.com", key, name)
		}
		names = append(names, strings.ToLower(name))
	}
	return names
}

// networks returns a list of networks, in which an address stands for itself alone.
func (s section) networks(key string) (networks []netip.Prefix) {
	for _, item := range s.list(key) {
		text, ok := s.scalar(item, key)
		if address, err := netip.ParseAddr(text); err == nil {
			text = netip.PrefixFrom(address, address.BitLen()).String()
		}
		network, err := netip.ParsePrefix(text)
		if ok && err != nil {
			s.fail(item, "%q has %q; it must list addresses or networks, such as 10.0.0.0/8", key, text)
		}
		networks = append(networks, network.Masked())
	}
	return networks
}
