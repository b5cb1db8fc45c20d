package broker

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/ebbstream/ebb/internal/meta"
)

func splitAddress(address string) (host string, port int32, err error) {
	host, digits, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, err
	}
	number, err := strconv.ParseUint(digits, 10, 16)
	return host, int32(number), err
}

func isWildcard(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

// isLoopback does no DNS lookup, so any name but localhost counts as not loopback.
func isLoopback(address string) bool {
	host, _, _ := splitAddress(address)
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

func checkAddress(address, example string) error {
	if _, _, err := splitAddress(address); err != nil {
		return fmt.Errorf("%q is not a host and a port, such as %s", address, example)
	}
	return nil
}

func checkAdvertised(address string) error {
	if address == "" {
		return nil
	}
	if host, port, err := splitAddress(address); err != nil || isWildcard(host) || port == 0 {
		return fmt.Errorf("%q is not a host and a port that clients can reach, such as broker-1.example.com:9092", address)
	}
	return nil
}

// advertised returns this broker as Metadata describes it to clients.
func (b *Broker) advertised() (self meta.Broker, err error) {
	self.ID, self.Zone = *cmp.Or(b.config.BrokerID, new(int32(meta.AnyBrokerID))), b.config.Zone
	if self.Host, self.Port, err = advertisedAddress(cmp.Or(b.config.Advertise, b.Addr())); err != nil {
		return self, err
	}
	further := url.Values{}
	for _, l := range b.config.Listeners {
		host, port, err := advertisedAddress(cmp.Or(l.Advertise, b.ListenerAddr(l.Name)))
		if err != nil {
			return self, err
		}
		further.Set(l.key(), net.JoinHostPort(host, strconv.Itoa(int(port))))
	}
	self.Listeners = further.Encode()
	return self, nil
}

func advertisedAddress(address string) (host string, port int32, err error) {
	if host, port, err = splitAddress(address); err == nil && isWildcard(host) {
		host, err = os.Hostname()
	}
	if err != nil {
		return "", 0, fmt.Errorf("find an address to advertise: %w", err)
	}
	return host, port, nil
}

// hostNames returns the hosts of the configured addresses, and the machine's name.
func (c Config) hostNames() []string {
	var names []string
	for _, address := range []string{c.HTTP, c.Listen, c.Advertise} {
		if host, _, err := splitAddress(address); err == nil {
			names = append(names, host)
		}
	}
	if host, err := os.Hostname(); err == nil {
		names = append(names, host)
	}
	return names
}
